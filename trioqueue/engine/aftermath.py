"""What follows once an outcome is stored: logs, events and `job_finalize` hooks."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import Context
from typing import Any

import trio

from trioqueue.engine.observers import Observers
from trioqueue.engine.saving import Outcome
from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.job import Job
from trioqueue.model.outcomes import RELEASED, log_failure
from trioqueue.model.service import inside_work
from trioqueue.model.states import FINAL_STATES, State
from trioqueue.model.tracebacks import log_error
from trioqueue.plugins.stack import finish_hook

# A hook that hangs must not hold up the queue for ever.
_HOOK_SECONDS = 60.0
_MOST_FINALIZERS = 100


class Aftermath:
    def __init__(self, observers: Observers, on_progress: Callable[[], None]) -> None:
        # Jobs whose hooks have yet to run.
        self.backlog = 0
        self._unfinalized: deque[tuple[Job[Any], State]] = deque()
        self._finalizers = 0
        self._observers = observers
        self._on_progress = on_progress
        self._progress = Wakeup()

    @property
    def is_wanted(self) -> bool:
        return self._observers.wants_outcomes

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as self._nursery:
            task_status.started()
            await trio.sleep_forever()

    async def flushed(self) -> None:
        while self.backlog:
            await self._progress.wait()

    def report(self, stored: Sequence[tuple[Outcome, State]]) -> None:
        for (job, setback, _, duration), state in stored:
            if setback is not None and job._completing:
                if state is not State.COMPLETED:
                    log_failure(job, setback)
                elif setback.error is not None and setback.error.__traceback__ is not None:
                    message = "job %d (%s) raised after job.complete(); it stays completed"
                    log_error(setback.error, message, job.id, job.kind, level=logging.WARNING)
            if self._observers.wants_events and (setback is not RELEASED or state.is_final):
                error = setback.error if setback and state is not State.COMPLETED else None
                self._observers.emit(job, state, error, duration)
        if self._observers.wants_final:
            self._finalize_soon([(o[0], state) for o, state in stored if state in FINAL_STATES])

    def report_ended(self, ended: Sequence[tuple[Job[Any], State]]) -> None:
        """For jobs that ended outside an attempt."""
        for job, state in ended:
            self._observers.emit(job, state)
        self._finalize_soon(ended)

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
