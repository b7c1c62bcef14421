"""One attempt at a time: calls the handler, and knows why it was cut short."""

import enum
import math
from typing import Any

import trio

from trioqueue.engine.handlers import Handler
from trioqueue.model.codec import encode_untyped
from trioqueue.model.errors import CancelJob, UsageError, sole_leaf
from trioqueue.model.job import Job

_ASYNCIO_ON_TRIO = (
    'this handler awaited asyncio code on trio; give it, or the app, runner="asyncio"'
)
_MISTAKES = {
    "no running event loop": _ASYNCIO_ON_TRIO,
    "no current event loop": _ASYNCIO_ON_TRIO,
    "unrecognized yield message": _ASYNCIO_ON_TRIO,
    "must be called from async context": (
        'this handler called trio code outside trio; make it an async def, with runner="trio"'
    ),
}

# The most that plugins get to deal with a handler that was cut short.
_AFTERCARE_SECONDS = 10.0


class Cut(enum.Enum):
    TIMEOUT = enum.auto()
    CANCEL = enum.auto()
    # By shutdown, or by the loss of the lease.
    INTERRUPT = enum.auto()


class Slot:
    """Its scopes are kept from job to job until one is cancelled: a new one costs more than a job.

    A timeout cancels `scope`. Once the handler has unwound, `shelter`, which lies just inside,
    becomes a shield, so that the plugins round the handler can still await.
    """

    __slots__ = (
        "cut",
        "deadline",
        "handler",
        "handler_scope",
        "job",
        "max_result_bytes",
        "result",
        "scope",
        "shelter",
        "started_at",
        "task",
    )

    handler: Handler
    scope: trio.CancelScope
    shelter: trio.CancelScope
    started_at: float
    task: trio.lowlevel.Task

    def __init__(self, max_result_bytes: int) -> None:
        self.max_result_bytes = max_result_bytes
        self.job: Job[Any] | None = None
        self.result: bytes | None = None
        self.cut: Cut | None = None
        self.deadline = math.inf
        # Stands in for `scope` when middleware has tasks that must outlive the handler.
        self.handler_scope: trio.CancelScope | None = None

    @property
    def is_interrupted(self) -> bool:
        return self.cut is Cut.INTERRUPT

    @property
    def is_halted(self) -> bool:
        return self.shelter.cancel_called

    def cut_short(self, reason: Cut) -> None:
        if self.cut is None or (reason is Cut.CANCEL and self.cut is Cut.TIMEOUT):
            self.cut = reason
        if reason is Cut.INTERRUPT or self.shelter.shield:
            self.shelter.cancel()
        else:
            (self.handler_scope or self.scope).cancel()

    def keep_result(self, result: object) -> None:
        self.result = encode_untyped(result, "the result", self.max_result_bytes)

    async def call_handler(self) -> None:
        """The innermost step of a plugin chain."""
        if self.task.child_nurseries and self.handler_scope is None:
            await self._call_in_own_scope()
            return
        job = self.job
        assert job is not None
        try:
            _ = job.args  # args that no longer fit must not reach the handler
            if (result := await self.handler.function(job)) is not None:
                self.keep_result(result)
        except BaseException as error:
            if self.cut is None or not self._take_shelter():
                raise
            raise self._without_cancellation(error)  # noqa: B904
        if self.cut is not None:
            self._take_shelter()

    async def _call_in_own_scope(self) -> None:
        cancellation = None
        try:
            with trio.CancelScope() as self.handler_scope:
                try:
                    await self.call_handler()
                    return
                except BaseException as error:
                    cancellation = error
                    raise
        finally:
            self.handler_scope = None
        raise self.error_for_cut(cancellation)

    def _take_shelter(self) -> bool:
        if self.is_halted or not self.scope.cancel_called:
            return False
        self.shelter.relative_deadline = _AFTERCARE_SECONDS
        self.shelter.shield = True
        return True

    def _without_cancellation(self, error: BaseException) -> BaseException:
        """What `scope` would have made of `error`."""
        if isinstance(error, BaseExceptionGroup):
            _, others = error.split(trio.Cancelled)
            return self.error_for_cut(error) if others is None else others
        return self.error_for_cut(error) if isinstance(error, trio.Cancelled) else error

    def error_for_cut(self, cancellation: BaseException | None) -> Exception:
        if self.cut is Cut.CANCEL:
            return CancelJob("cancelled while it was running")
        error = trio.TooSlowError(f"the job outlived its timeout of {self.handler.timeout:g} s")
        # Its traceback shows where the handler was waiting.
        error.__cause__ = cancellation
        return error


def explain(error: BaseException) -> BaseException:
    leaf = sole_leaf(error)
    text = leaf.args[0] if isinstance(leaf, RuntimeError | TypeError) and leaf.args else None
    for symptom, remedy in _MISTAKES.items():
        if isinstance(text, str) and symptom in text:
            explained = UsageError(remedy)
            explained.__cause__ = error
            return explained
    return error
