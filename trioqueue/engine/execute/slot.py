"""One attempt at a time: calls the handler, and knows when and why it was cancelled."""

import enum
import inspect
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

import attrs
import trio

from trioqueue.bridge.stacks import where_is
from trioqueue.engine.execute.capacity import RunnerCapacity
from trioqueue.engine.execute.runners import Runner
from trioqueue.engine.registry import Handler
from trioqueue.model.attempt import Attempt
from trioqueue.model.errors import CancelJob, UsageError, sole_leaf
from trioqueue.model.job import Job
from trioqueue.model.outcomes import AttemptOutcome, Cause, Result, encode_result
from trioqueue.model.retry import is_unlisted

_ASYNCIO_ON_TRIO = (
    'this handler awaited asyncio code on trio; give it, or the app, runner="asyncio". If a '
    "plugin's hook did, move that code to around_handler, since hooks always run on trio"
)
_MISTAKES = {
    "no running event loop": _ASYNCIO_ON_TRIO,
    "no current event loop": _ASYNCIO_ON_TRIO,
    "unrecognized yield message": _ASYNCIO_ON_TRIO,
    "must be called from async context": (
        'this handler called trio code outside trio; make it an async def, with runner="trio"'
    ),
}

# The most that plugins get to deal with a handler that was cancelled.
_CLEANUP_SECONDS = 10.0


class CancelReason(enum.Enum):
    """Why the engine stops an attempt."""

    TIMEOUT = enum.auto()
    # By `app.jobs.cancel` or `delete`.
    REQUESTED = enum.auto()
    # By shutdown, or by the loss of the lease.
    INTERRUPTED = enum.auto()


@attrs.frozen
class Route:
    """Where the jobs of one kind go, in one run."""

    handler: Handler
    runner: Runner
    capacity: RunnerCapacity | None


class Slot:
    """Runs one job after another in one task.

    It keeps its cancel scopes until one is cancelled, since a new scope costs more than a quick
    job. A timeout cancels `scope`. Once the handler has unwound, `cleanup_scope`, which lies just
    inside, becomes a shield, so that the plugins round the handler can still await.
    """

    __slots__ = (
        "_deadline",
        "_handler_scope",
        "_lock",
        "_max_result_bytes",
        "_paused_at",
        "_pauses",
        "_result",
        "asked_at",
        "attempt",
        "awaited",
        "cancel_reason",
        "cleanup_scope",
        "job",
        "route",
        "scope",
        "started_at",
        "task",
        "timed_out_at",
    )

    route: Route
    scope: trio.CancelScope
    cleanup_scope: trio.CancelScope
    task: trio.lowlevel.Task

    def __init__(self, max_result_bytes: int) -> None:
        # Both are None between jobs.
        self.attempt: Attempt | None = None
        self.job: Job[Any] | None = None
        self.cancel_reason: CancelReason | None = None
        # When the attempt was first asked to stop, and when its time was up.
        self.asked_at = self.timed_out_at = math.inf
        #: The jobs that its handler is waiting for.
        self.awaited: list[int] = []
        self._max_result_bytes = max_result_bytes
        self._result: Result = None
        self.started_at = 0.0
        self._deadline = math.inf
        self._lock = threading.Lock()
        self._pauses = 0
        self._paused_at = 0.0
        # Stands in for `scope` when middleware has tasks that must outlive the handler.
        self._handler_scope: trio.CancelScope | None = None

    # From job to job.

    @contextmanager
    def new_scopes(self) -> Iterator[None]:
        self.cancel_reason = None
        self.asked_at = self.timed_out_at = math.inf
        with trio.CancelScope() as self.scope, trio.CancelScope() as self.cleanup_scope:
            yield

    def begin(self, attempt: Attempt, job: Job[Any], route: Route, now: float) -> float:
        """Returns the time at which it would time out."""
        self.attempt, self.job, self.route, self.started_at = attempt, job, route, now
        deadline = self._deadline = now + route.handler.timeout
        return deadline

    def keep_result(self, result: object) -> None:
        assert self.attempt is not None
        if inspect.iscoroutine(result):
            result.close()
            raise UsageError("this handler returned a coroutine, whose work is not done; await it")
        self._result = encode_result(result, self.attempt, self._max_result_bytes)

    def end(self) -> AttemptOutcome:
        """The outcome of a handler that has returned. The slot is then free."""
        attempt, job = self.attempt, self.job
        assert attempt is not None
        assert job is not None
        outcome = AttemptOutcome(attempt, job, monotonic() - self.started_at, self._result)
        self.attempt = self.job = self._result = None
        return outcome

    def end_with(
        self, error: BaseException | None, cancellation: BaseException | None
    ) -> AttemptOutcome:
        """The same for a handler that has raised `error`, or else that was cancelled."""
        self._result = None
        outcome = self.end()
        if self.cancel_reason is CancelReason.INTERRUPTED:
            return outcome.hand_back(Cause.INTERRUPTED)
        error = self._error_for(cancellation) if error is None else _explained(error)
        return outcome.fail(error, self.route.handler.retry)

    def outcome_if_abandoned(self, *, as_timeout: bool) -> AttemptOutcome:
        """For when the process ends before the handler does."""
        assert self.attempt is not None
        assert self.job is not None
        outcome = AttemptOutcome(self.attempt, self.job)
        if not as_timeout:
            return outcome.hand_back(Cause.INTERRUPTED)
        error = self._error_for(None)
        error.add_note(f"Its handler never stopped:\n{where_is(self.task)}")
        return outcome.fail(error, self.route.handler.retry)

    @contextmanager
    def waiting_for(self, id: int) -> Iterator[None]:
        self.awaited.append(id)
        try:
            yield
        finally:
            self.awaited.remove(id)

    # The timeout.

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Time inside this does not count towards the timeout. Safe from any thread."""
        with self._lock:
            if not self._pauses:
                self._paused_at = monotonic()
            self._pauses += 1
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                if not self._pauses:
                    self._deadline += monotonic() - max(self._paused_at, self.started_at)

    def check_timeout(self, now: float) -> float:
        """Cancels the attempt if its time is up. Returns when to ask again."""
        with self._lock:
            paused_for = now - max(self._paused_at, self.started_at) if self._pauses else 0
            if self._deadline + paused_for > now:
                return self._deadline + paused_for
            # Plugins get as long again to deal with it.
            again = self._deadline = now + max(self.route.handler.timeout, 1)
            self._paused_at = now
        self.timed_out_at = min(self.timed_out_at, now)
        self.cancel(CancelReason.TIMEOUT)
        return again

    def cancel(self, reason: CancelReason) -> None:
        overrules = reason is CancelReason.REQUESTED and self.cancel_reason is CancelReason.TIMEOUT
        if self.cancel_reason is None or overrules:
            self.cancel_reason = reason
            self.asked_at = min(self.asked_at, monotonic())
        if reason is CancelReason.INTERRUPTED or self.cleanup_scope.shield:
            self.cleanup_scope.cancel()
        else:
            (self._handler_scope or self.scope).cancel()

    # For a chain of plugins.

    @property
    def is_halted(self) -> bool:
        return self.cleanup_scope.cancel_called

    async def call_handler(self) -> None:
        """The innermost step of a plugin chain."""
        if self.task.child_nurseries and self._handler_scope is None:
            await self._call_in_own_scope()
            return
        attempt, job, route = self.attempt, self.job, self.route
        assert attempt is not None
        assert job is not None
        _ = job.args  # args that do not fit must not reach the handler
        try:
            if (
                result := await route.runner.call(route.handler.function, job, attempt)
            ) is not None:
                self.keep_result(result)
        except BaseException as error:
            # What a handler raises once it is cancelled counts as that, and is retried.
            retry_on = route.handler.kind.retry_on
            if retry_on is not None and trio.current_effective_deadline() != -math.inf:
                attempt.raised_unlisted = is_unlisted(error, retry_on)
            if self.cancel_reason is None or not self._shield_cleanup():
                raise
            raise self._without_cancellation(error)  # noqa: B904
        if self.cancel_reason is not None:
            self._shield_cleanup()

    async def _call_in_own_scope(self) -> None:
        cancellation = None
        try:
            with trio.CancelScope() as self._handler_scope:
                try:
                    await self.call_handler()
                    return
                except BaseException as error:
                    cancellation = error
                    raise
        finally:
            self._handler_scope = None
        raise self._error_for(cancellation)

    def _shield_cleanup(self) -> bool:
        if self.is_halted or not self.scope.cancel_called:
            return False
        self.cleanup_scope.relative_deadline = _CLEANUP_SECONDS
        self.cleanup_scope.shield = True
        return True

    def _without_cancellation(self, error: BaseException) -> BaseException:
        """What `scope` would have made of `error`."""
        if isinstance(error, BaseExceptionGroup):
            _, others = error.split(trio.Cancelled)
            return self._error_for(error) if others is None else others
        return self._error_for(error) if isinstance(error, trio.Cancelled) else error

    def _error_for(self, cancellation: BaseException | None) -> Exception:
        if self.cancel_reason is CancelReason.REQUESTED:
            return CancelJob("cancelled while it was running")
        timeout = self.route.handler.timeout
        error = trio.TooSlowError(f"the job outlived its timeout of {timeout:g} s")
        # Its traceback shows where the handler was waiting.
        error.__cause__ = cancellation
        return error


def _explained(error: BaseException) -> BaseException:
    """An error that names the remedy, if the handler ran on the wrong loop."""
    leaf = sole_leaf(error)
    text = leaf.args[0] if isinstance(leaf, RuntimeError | TypeError) and leaf.args else None
    for symptom, remedy in _MISTAKES.items():
        if isinstance(text, str) and symptom in text:
            explained = UsageError(remedy)
            explained.__cause__ = error
            return explained
    return error
