"""What follows once an outcome is stored: counts, logs, events and `job_finalize` hooks."""

import logging
import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context
from time import monotonic
from typing import Any

import trio
from msgspec import Struct

from trioqueue.engine.record.activity import ActivityCounter
from trioqueue.engine.record.observers import Observers
from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.attempt import Attempt
from trioqueue.model.job import Job, JobContext
from trioqueue.model.outcomes import AttemptOutcome, Cause, log_ending, log_failure
from trioqueue.model.service import inside_work
from trioqueue.model.states import State
from trioqueue.model.tracebacks import free_frames, log_error
from trioqueue.plugins.stack import finish_hook
from trioqueue.store import claims, maintenance
from trioqueue.store.connection.health import Health
from trioqueue.store.connection.reconnecting import ReconnectingConnection, StatementFailed

logger = logging.getLogger("trioqueue")

# A hook that hangs must not hold up the queue for ever.
_HOOK_SECONDS = 60.0
_MOST_FINALIZERS = 100
_ENDED_AT_ONCE = 1000
_WARN_EVERY = 60.0


class Stored(Struct):
    """An outcome, and the state that the database gave its job, which may be another."""

    outcome: AttemptOutcome
    state: State


class OutcomeNotifier:
    """Tells everyone who wants to know, and only of what was stored.

    It calls `on_progress` as its backlog of hooks shrinks.
    """

    def __init__(
        self,
        *,
        connection: ReconnectingConnection,
        context: JobContext,
        observers: Observers,
        activity: ActivityCounter,
        health: Health,
        on_progress: Callable[[], None],
    ) -> None:
        #: How many jobs' hooks have yet to run.
        self.backlog = 0
        self._connection = connection
        self._context = context
        self._observers = observers
        self._activity = activity
        self._health = health
        self._on_progress = on_progress
        self._unfinalized: deque[tuple[Job[Any], State]] = deque()
        self._finalizers = 0
        self._progress = Wakeup()
        # The ids of jobs that ended outside an attempt, which must be read before they are told of.
        self._ended: list[int] = []
        self._may_have_unreported = False
        self._has_ended = Wakeup()
        self._unfit_logged_at: dict[str, float] = {}

    @property
    def is_idle(self) -> bool:
        return not (self.backlog or self._ended or self._may_have_unreported)

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as self._nursery:
            task_status.started()
            while True:
                await self._has_ended.wait()
                while self._ended or self._may_have_unreported:
                    with suppress(StatementFailed):  # the connection has logged it
                        await self._read_ended()

    async def flushed(self) -> None:
        while self.backlog:
            await self._progress.wait()

    def report_completed(self, outcomes: Sequence[AttemptOutcome]) -> None:
        """The quick way, for a batch in which every job simply completed."""
        if self._observers.wants_outcomes or logger.isEnabledFor(logging.DEBUG):
            self.report([Stored(outcome, State.COMPLETED) for outcome in outcomes], ())
        else:
            self._activity.count_completed([outcome.attempt.claim.queue for outcome in outcomes])

    def report(self, stored: Sequence[Stored], lost: Sequence[AttemptOutcome]) -> None:
        """`lost` are the outcomes of attempts that no longer owned their jobs."""
        completed = []
        for each in stored:
            outcome, state = each.outcome, each.state
            if state is State.COMPLETED:
                completed.append(outcome.attempt.claim.queue)
            elif state in (State.RETRYABLE, State.DISCARDED):
                self._activity.count_failed(outcome.attempt.claim.queue)
            if outcome.cause is not Cause.COMPLETED:
                self._log(outcome, state)
            if self._observers.wants_events and (
                outcome.cause is not Cause.RELEASED or state.is_final
            ):
                self._observers.emit_outcome(outcome, state)
        self._activity.count_completed(completed)
        if logger.isEnabledFor(logging.DEBUG):
            for each in stored:
                log_ending(each.outcome, each.state)
        if self._observers.wants_final:
            self._finalize_soon([(s.outcome.job, s.state) for s in stored if s.state.is_final])
        if dropped := sum(outcome.cause is Cause.COMPLETED for outcome in lost):
            message = "%d results were dropped: their jobs were deleted or taken over"
            logger.warning(message, dropped)
        if not self._observers.wants_frames:
            for outcome in (*(each.outcome for each in stored), *lost):
                if outcome.error is not None:
                    free_frames(outcome.error)

    def report_refused(self, attempt: Attempt, reason: str) -> None:
        self._health.report(
            "refused outcome",
            f"no outcome can be saved for job {attempt.id} ({attempt.kind}), so it stays running "
            f"until that is mended or it is deleted: {reason}",
        )

    def report_ended(self, ids: list[int]) -> None:
        """For jobs that ended outside an attempt."""
        if ids and self._observers.wants_outcomes:
            self._ended += ids
            self._has_ended.set()

    def look_for_unreported(self) -> None:
        """Some caller's transaction has cancelled jobs."""
        self._may_have_unreported = True
        self._has_ended.set()

    def _log(self, outcome: AttemptOutcome, state: State) -> None:
        attempt, error = outcome.attempt, outcome.error
        if outcome.cause is Cause.UNFIT:
            if monotonic() - self._unfit_logged_at.get(attempt.kind, -math.inf) >= _WARN_EVERY:
                self._unfit_logged_at[attempt.kind] = monotonic()
                logger.warning(
                    "job %d (%s) is from newer code, so it waits for a process that it fits: %s",
                    attempt.id,
                    attempt.kind,
                    attempt.unfit_reason,
                )
        elif attempt.is_completing and state is not State.COMPLETED:
            log_failure(outcome)
        elif attempt.is_completing and error is not None and error.__traceback__ is not None:
            message = "job %d (%s) raised after job.complete(); it stays completed"
            log_error(error, message, attempt.id, attempt.kind, level=logging.WARNING)

    async def _read_ended(self) -> None:
        if self._may_have_unreported and not self._ended:
            ids = await maintenance.take_unreported(self._connection, _ENDED_AT_ONCE)
            self._may_have_unreported = len(ids) == _ENDED_AT_ONCE
            self.report_ended(ids)
        if ids := self._ended[:_ENDED_AT_ONCE]:
            jobs = []
            for ended in await claims.ended_jobs(self._connection, ids):
                jobs.append((job := Job[Any](ended.attempt, self._context), ended.state))
                self._observers.emit(job, ended.attempt, ended.state)
            self._finalize_soon(jobs)
            del self._ended[: len(ids)]

    def _finalize_soon(self, ended: Sequence[tuple[Job[Any], State]]) -> None:
        self.backlog += len(ended)
        self._unfinalized += ended
        self._add_finalizer()

    def _add_finalizer(self) -> None:
        if self._unfinalized and self._finalizers < _MOST_FINALIZERS:
            self._finalizers += 1
            self._nursery.start_soon(self._finalize, name="job_finalize")

    @trio.lowlevel.enable_ki_protection
    async def _finalize(self) -> None:
        inside_work.set(True)
        while self._unfinalized:
            job, state = self._unfinalized.popleft()
            try:
                await self._observers.finalize(job, state, self._await_hook)
            except BaseException as error:
                await trio.lowlevel.checkpoint_if_cancelled()
                log_error(error, "job_finalize failed on job %d (%s)", job.id, job.kind)
            self.backlog -= 1
        self._finalizers -= 1
        self._progress.set()
        self._on_progress()

    async def _await_hook(self, context: Context, answer: object) -> None:
        self._add_finalizer()  # other jobs need not wait for this one
        with trio.fail_after(_HOOK_SECONDS):
            await finish_hook(context, answer)
