"""One attempt at a time: calls the handler, and knows why it was cut short."""

import enum
import math
from typing import Any

import trio

from trioqueue.engine.handlers import Handler
from trioqueue.model.codec import encode_untyped
from trioqueue.model.errors import CancelJob, UsageError, sole_leaf
from trioqueue.model.job import Job

_ASYNCIO_SYMPTOMS = ("no running event loop", "no current event loop", "unrecognized yield message")


class Cut(enum.Enum):
    TIMEOUT = enum.auto()
    CANCEL = enum.auto()
    # By shutdown, or by the loss of the lease.
    INTERRUPT = enum.auto()


class Slot:
    """Its scope is kept from job to job until it is cancelled: a new one costs more than a job."""

    __slots__ = (
        "cut",
        "deadline",
        "handler",
        "handler_scope",
        "job",
        "max_result_bytes",
        "result",
        "scope",
        "started_at",
        "task",
    )

    handler: Handler
    scope: trio.CancelScope
    started_at: float
    task: trio.lowlevel.Task

    def __init__(self, max_result_bytes: int) -> None:
        self.max_result_bytes = max_result_bytes
        self.job: Job[Any] | None = None
        self.result: bytes | None = None
        self.cut: Cut | None = None
        self.deadline = math.inf
        # With plugins, the handler has a scope of its own, so that they see how it ended.
        self.handler_scope: trio.CancelScope | None = None

    @property
    def is_interrupted(self) -> bool:
        return self.cut is Cut.INTERRUPT

    def cut_short(self, reason: Cut) -> None:
        if self.cut is None or (reason is Cut.CANCEL and self.cut is Cut.TIMEOUT):
            self.cut = reason
        scope = self.handler_scope
        if scope is None or reason is Cut.INTERRUPT:
            scope = self.scope
        scope.cancel()

    def keep_result(self, result: object) -> None:
        self.result = encode_untyped(result, "the result", self.max_result_bytes)

    async def call_handler(self) -> None:
        """The innermost step of a plugin chain."""
        job, cancellation = self.job, None
        assert job is not None
        try:
            with trio.CancelScope() as self.handler_scope:
                try:
                    _ = job.args  # args that no longer fit must not reach the handler
                    if (result := await self.handler.function(job)) is not None:
                        self.keep_result(result)
                    return
                except BaseException as error:
                    cancellation = error
                    raise
        finally:
            self.handler_scope = None
        raise self.error_for_cut(cancellation)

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
    if isinstance(text, str) and any(symptom in text for symptom in _ASYNCIO_SYMPTOMS):
        explained = UsageError(
            'this handler awaited asyncio code on trio; give it, or the app, runner="asyncio"'
        )
        explained.__cause__ = error
        return explained
    return error
