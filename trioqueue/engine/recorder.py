"""Saves outcomes in batches, and keeps each until the database has answered for it."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import Any

import trio

from trioqueue.engine.aftermath import Aftermath
from trioqueue.engine.saving import Answers, Outcome, save
from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.errors import InvalidJob, UsageError
from trioqueue.model.job import Job
from trioqueue.model.outcomes import RELEASED, Setback, log_failure, setback_for
from trioqueue.model.retry import RetryPolicy
from trioqueue.model.states import State
from trioqueue.store.link import Link, LinkFailed

logger = logging.getLogger("trioqueue")

_BATCH_JOBS = 2000
_BATCH_BYTES = 4 * 2**20
_LOCKED_RETRY = 0.1
_LONGEST_CATCH_UP = 0.4


class Recorder:
    def __init__(
        self,
        link: Link,
        aftermath: Aftermath,
        retry_of: Callable[[str], RetryPolicy | None],
        on_saved: Callable[[Sequence[Outcome]], None],
        on_ended: Callable[[list[int]], None],
    ) -> None:
        self._link = link
        self._aftermath = aftermath
        self._retry_of = retry_of
        self._on_saved = on_saved
        self._on_ended = on_ended
        self._waiting: list[Outcome] = []
        self._locked: list[Outcome] = []
        self._saving: Sequence[Outcome] = ()
        self._result_bytes = 0
        self._wakeup = Wakeup()
        self._progress = Wakeup()
        self._saved = trio.Event()

    def is_behind(self, most_jobs: int) -> bool:
        """Whether to claim no more until it has caught up."""
        backlog = len(self._waiting) + len(self._saving) + self._aftermath.backlog
        return backlog > most_jobs or self._result_bytes > 2 * _BATCH_BYTES

    def complete(self, job: Job[Any], result: bytes | None, duration: float) -> None:
        setback = None
        if job._completing:
            # Takes effect only if the job is still there to be set back.
            error = UsageError("job.complete(conn) was called, but its transaction did not commit")
            setback = setback_for(job, error, self._retry_of(job.kind))
        if result is not None:
            self._result_bytes += len(result)
        self._waiting.append((job, setback, result, duration))
        self._wakeup.set()

    def set_back(self, job: Job[Any], setback: Setback, duration: float) -> None:
        if not job._completing:
            log_failure(job, setback)
        self._waiting.append((job, setback, None, duration))
        self._wakeup.set()

    def release(self, jobs: Iterable[Job[Any]]) -> None:
        self._waiting += [(job, RELEASED, None, 0.0) for job in jobs]
        self._wakeup.set()

    @property
    def is_idle(self) -> bool:
        return not (self._waiting or self._saving or self._locked)

    def held(self) -> list[Job[Any]]:
        return [outcome[0] for outcome in (*self._waiting, *self._saving, *self._locked)]

    async def catch_up(self, claimed: Iterable[int | None]) -> None:
        """A job can be claimed again before the answer to its setback has been read. Its events
        stay in order if that answer, which is on its way, comes first.
        """
        set_back = {job.id for job, setback, _, _ in self._saving if setback is not None}
        if set_back and not set_back.isdisjoint(claimed):
            with trio.move_on_after(_LONGEST_CATCH_UP):
                await self._saved.wait()

    async def flushed(self) -> None:
        while not self.is_idle:
            await self._progress.wait()

    async def run(self) -> None:
        retry_locked_at = math.inf
        with self._link:
            while True:
                if not self._waiting:
                    await self._wakeup.wait(until=retry_locked_at)
                if monotonic() >= retry_locked_at:
                    self._waiting += self._locked
                    self._locked, retry_locked_at = [], math.inf
                if self._waiting:
                    self._saving = self._take_batch()
                    await self._save(self._saving)
                    self._on_saved(self._saving)
                    self._saving = ()
                    self._saved.set()
                    self._saved = trio.Event()
                if self._locked:
                    retry_locked_at = min(retry_locked_at, monotonic() + _LOCKED_RETRY)
                self._progress.set()

    def _take_batch(self) -> list[Outcome]:
        batch = self._waiting[:_BATCH_JOBS]
        worker, size = batch[0][0]._claim.worker, 0
        for index, (job, _, result, _) in enumerate(batch):
            if job._claim.worker != worker or size > _BATCH_BYTES:
                del batch[index:]
                break
            if result is not None:
                size += len(result)
        del self._waiting[: len(batch)]
        self._result_bytes = max(self._result_bytes - size, 0)
        return batch

    async def _save(self, batch: Sequence[Outcome], *, is_fallback: bool = False) -> None:
        while True:
            try:
                answers = await save(self._link, batch)
            except LinkFailed as failure:
                if failure.bad_data:
                    await self._isolate(batch, failure, is_fallback)
                    return
            else:
                self._digest(batch, answers)
                return

    async def _isolate(
        self, batch: Sequence[Outcome], failure: LinkFailed, is_fallback: bool
    ) -> None:
        """Halves the batch until the outcome that the database refuses stands alone."""
        if len(batch) > 1:
            await self._save(batch[: len(batch) // 2])
            await self._save(batch[len(batch) // 2 :])
            return
        [(job, _, _, duration)] = batch
        if is_fallback:
            logger.error("job %d (%s): no outcome can be saved: %s", job.id, job.kind, failure)
            await trio.lowlevel.checkpoint()
            return
        error = InvalidJob(f"the database refused this attempt's outcome: {failure}")
        setback = setback_for(job, error, self._retry_of(job.kind))
        log_failure(job, setback)
        await self._save([(job, setback, None, duration)], is_fallback=True)

    def _digest(self, batch: Sequence[Outcome], answers: Answers) -> None:
        if not answers and not self._aftermath.is_wanted:
            for outcome in batch:
                outcome[0]._is_settled = True
            return
        stored = []
        lost = 0
        for outcome in batch:
            job = outcome[0]
            state = answers.get((job._claim.number, job._row[0]), State.COMPLETED)
            job._is_settled = state != State.RUNNING
            if not job._is_settled:
                self._locked.append(outcome)
            elif state is None:
                lost += outcome[1] is None
            else:
                stored.append((outcome, State(state)))
        if lost:
            logger.warning("%d results were dropped: their jobs were deleted or taken over", lost)
        self._aftermath.report(stored)
        if ended := [id for claim, id in answers if claim is None]:
            self._on_ended(ended)
