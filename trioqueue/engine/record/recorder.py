"""Saves outcomes in batches, and keeps each until the database has answered for it."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from time import monotonic

import trio

from trioqueue.engine.record.notifier import OutcomeNotifier, Stored
from trioqueue.engine.registry import Handler
from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.attempt import Attempt
from trioqueue.model.errors import InvalidJob
from trioqueue.model.outcomes import AttemptOutcome, Cause, log_failure, without_result
from trioqueue.model.states import State
from trioqueue.store import claims, maintenance
from trioqueue.store.connection.reconnecting import ReconnectingConnection, StatementFailed

logger = logging.getLogger("trioqueue")

BATCH_JOBS = 2000
BATCH_BYTES = 4 * 2**20
_LINGER = 0.05
# In a backlog, batches fill by themselves, so a wait only holds up the last one.
_LINGER_IN_BACKLOG = 0.002
_ENOUGH_TO_SEND = 50
_RETRY_LOCKED_AFTER = 0.1
_RETRY_REFUSED_AFTER = 5.0
_LONGEST_CATCH_UP = 0.4


def take_batch(waiting: list[AttemptOutcome]) -> tuple[list[AttemptOutcome], int]:
    """Removes the first outcomes that can share a statement. Also gives their results' size."""
    batch = waiting[:BATCH_JOBS]
    worker, size = batch[0].attempt.claim.worker, 0
    for index, outcome in enumerate(batch):
        if outcome.attempt.claim.worker != worker or size > BATCH_BYTES:
            del batch[index:]
            break
        if type(outcome.result) is bytes:
            size += len(outcome.result)
    del waiting[: len(batch)]
    return batch, size


class Recorder:
    """Never drops an outcome: its job would be taken for lost, and run again.

    If `connection` cannot be opened, as on a full server, it saves over `spare`. `is_watched` says
    whether something in this process is waiting to hear of outcomes.
    """

    def __init__(
        self,
        *,
        connection: ReconnectingConnection,
        spare: ReconnectingConnection,
        handlers: Mapping[str, Handler],
        notifier: OutcomeNotifier,
        on_saved: Callable[[Sequence[AttemptOutcome], claims.SavedStates], None],
        is_watched: Callable[[], bool],
        may_forget: bool,
    ) -> None:
        #: Whether outcomes cannot be saved at the moment.
        self.is_failing = False
        self._connection = connection
        self._spare = spare
        self._handlers = handlers
        self._notifier = notifier
        self._on_saved = on_saved
        self._is_watched = is_watched
        self._may_forget = may_forget
        self._is_awaited = self._is_urgent = self._is_flushing = False
        self._waiting: list[AttemptOutcome] = []
        self._saving: Sequence[AttemptOutcome] = ()
        # Those whose job another transaction has locked, and those that the database refuses.
        self._locked: list[AttemptOutcome] = []
        self._refused: list[AttemptOutcome] = []
        self._result_bytes = 0
        self._wakeup = Wakeup()
        self._progress = Wakeup()
        self._saved = trio.Event()

    def record(self, outcome: AttemptOutcome) -> None:
        if type(outcome.result) is bytes:
            self._result_bytes += len(outcome.result)
        # After `job.complete`, only the database's answer says whether it failed.
        if outcome.error is not None and not outcome.attempt.is_completing:
            log_failure(outcome)
        self._waiting.append(outcome)
        if self._is_urgent:
            return
        self._is_urgent = (
            self._is_awaited
            or self._is_flushing
            or outcome.attempt.claim.is_urgent
            or (outcome.cause is not Cause.COMPLETED and not outcome.attempt.is_completing)
            or len(self._waiting) >= _ENOUGH_TO_SEND
            or self._is_watched()
        )
        if self._is_urgent or len(self._waiting) == 1:
            self._wakeup.set()

    def set_awaited(self, is_awaited: bool) -> None:
        """Whether some process is waiting for a job to finish, as the latest claim found."""
        self._is_awaited = is_awaited

    def hurry(self) -> None:
        """From now on, no result waits for others."""
        self._is_flushing = True
        self.save_now()

    def save_now(self) -> None:
        if self._waiting:
            self._is_urgent = True
            self._wakeup.set()

    def is_behind(self, most_jobs: int) -> bool:
        """Whether to claim no more until it has caught up."""
        backlog = len(self._waiting) + len(self._saving) + self._notifier.backlog
        return backlog > most_jobs or self._result_bytes > 2 * BATCH_BYTES

    async def can_save(self) -> bool:
        """Asked before each claim: a job whose result cannot be saved would run twice."""
        if not self._saving:
            try:
                await self._connection.open()
                self.is_failing = False
            except StatementFailed:
                self.is_failing = True
        return not self.is_failing

    @property
    def is_idle(self) -> bool:
        return not (self._waiting or self._saving or self._locked)

    def held(self) -> list[Attempt]:
        outcomes = *self._waiting, *self._saving, *self._locked, *self._refused
        return [outcome.attempt for outcome in outcomes]

    async def catch_up(self, claimed: Iterable[int]) -> None:
        """A job can be claimed again before the answer to its failure has been read. Its events
        stay in order if that answer, which is on its way, comes first.
        """
        ids = {each.attempt.id for each in self._saving if each.cause is not Cause.COMPLETED}
        if ids and not ids.isdisjoint(claimed):
            with trio.move_on_after(_LONGEST_CATCH_UP):
                await self._saved.wait()

    async def flushed(self) -> None:
        while not self.is_idle:
            await self._progress.wait()

    async def run(self) -> None:
        retry_at, linger = math.inf, _LINGER
        while True:
            if not self._waiting:
                await self._wakeup.wait(until=retry_at)
            if self._waiting and not self._is_urgent:
                await self._linger(linger)
            if monotonic() >= retry_at:
                self._waiting += self._locked + self._refused
                self._locked, self._refused, retry_at = [], [], math.inf
            if self._waiting:
                self._saving, size = take_batch(self._waiting)
                self._is_urgent = bool(self._waiting)
                linger = _LINGER if len(self._saving) < _ENOUGH_TO_SEND else _LINGER_IN_BACKLOG
                self._result_bytes = max(self._result_bytes - size, 0)
                await self._save(self._saving)
                self._saving = ()
                self._saved.set()
                self._saved = trio.Event()
            if self._locked or self._refused:
                pause = _RETRY_LOCKED_AFTER if self._locked else _RETRY_REFUSED_AFTER
                retry_at = min(retry_at, monotonic() + pause)
            self._progress.set()

    async def _linger(self, seconds: float) -> None:
        """Let results that can wait share a commit, which costs far more than a job."""
        until = monotonic() + seconds
        while not self._is_urgent and monotonic() < until:
            await self._wakeup.wait(until=until)

    async def _save(self, batch: Sequence[AttemptOutcome]) -> None:
        """Halves a batch that is refused, until the outcome at fault stands alone."""
        if (refusal := await self._send(batch)) is None:
            return
        if len(batch) > 1:
            await self._save(batch[: len(batch) // 2])
            await self._save(batch[len(batch) // 2 :])
            return
        [outcome] = batch
        if refusal.is_repeated_key:
            with suppress(StatementFailed):
                await maintenance.mend_ids(self._connection, thoroughly=True)
        elif outcome.result is not None:
            reason = f"the database refused it: {refusal}"
            outcome.result = without_result(outcome.attempt, reason)
        elif outcome.error is not None:
            error = InvalidJob(f"the database refused this attempt's error: {refusal}")
            outcome.fail(error, self._handlers[outcome.attempt.kind].retry)
        if (refusal := await self._send(batch)) is not None:
            self._refused.append(outcome)
            self._notifier.report_refused(outcome.attempt, str(refusal))

    async def _send(self, batch: Sequence[AttemptOutcome]) -> StatementFailed | None:
        """Tries until the batch is saved, or the database refuses its values."""
        connection, may_be_saved = self._connection, False
        while True:
            try:
                saved = await claims.save_outcomes(connection, batch, may_forget=self._may_forget)
            except StatementFailed as failure:
                if failure.bad_data:
                    return failure
                self.is_failing, may_be_saved = True, may_be_saved or failure.was_sent
                use_spare = connection is self._connection and not failure.was_sent
                connection = self._spare if use_spare else self._connection
            else:
                self.is_failing = connection is self._spare
                if may_be_saved and self._may_forget:
                    # A try whose reply was lost may have left no trace of them.
                    for each in batch:
                        if each.cause is Cause.COMPLETED and each.attempt.token in saved.gone:
                            del saved.states[each.attempt.token]
                self._digest(batch, saved)
                return None

    def _digest(self, batch: Sequence[AttemptOutcome], saved: claims.Saved) -> None:
        if not saved.states:
            for outcome in batch:
                outcome.attempt.is_settled = True
            self._notifier.report_completed(batch)
        else:
            stored, lost = [], []
            for outcome in batch:
                state = saved.states.get(outcome.attempt.token, State.COMPLETED)
                outcome.attempt.is_settled = state is not State.RUNNING
                if state is State.RUNNING:
                    self._locked.append(outcome)
                elif state is None:
                    lost.append(outcome)
                else:
                    stored.append(Stored(outcome, state))
            self._notifier.report(stored, lost)
        self._notifier.report_ended(saved.cancelled_dependants)
        self._on_saved(batch, saved.states)
