"""Runs one attempt through its middleware and hooks. Always on trio.

An attempt that succeeds opens no cancel scope here, and awaits no hook that is a plain `def`.
"""

from collections.abc import Awaitable
from contextvars import copy_context
from typing import Any, Protocol

import trio

from trioqueue.model.errors import PluginError
from trioqueue.model.job import Job
from trioqueue.model.outcomes import plain_signal
from trioqueue.plugins.base import SUCCESS
from trioqueue.plugins.stack import NO_MANAGER, Stack, check_misuse, finish_hook, is_skip

# How long `work_end` hooks get after a middleware's own cancel scope has cancelled the handler.
_LATE_HOOK_SECONDS = 1.0

# When a middleware's cancel scope cancels the handler, `Cancelled` must propagate to that scope.
# This list carries the result of the `work_end` hooks past it, to be raised outside.
LateResults = list[BaseException | None]


class HandlerCall(Protocol):
    """The engine's side of one attempt: the handler that the plugins wrap."""

    @property
    def is_halted(self) -> bool:
        """Whether the engine has cancelled the plugins too, so they cannot change the outcome."""

    async def call_handler(self) -> None: ...


def holds_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(trio.Cancelled) is not None
    return isinstance(error, trio.Cancelled)


class WorkChain:
    """One kind's work plugins: the middleware outermost, then the hooks, then the handler."""

    def __init__(self, stack: Stack) -> None:
        self._middleware = stack["work"]
        self._innermost = len(self._middleware) - 1
        self._begin = stack["work_begin"]
        self._end = stack["work_end"]

    def run(self, job: Job[Any], call: HandlerCall) -> Awaitable[None]:
        """Returns if the job is to complete, and raises the attempt's error otherwise."""
        if self._middleware:
            return self._run_middleware(job, call, 0, [])
        return self._run_with_hooks(job, call, [])

    async def _run_middleware(
        self, job: Job[Any], call: HandlerCall, depth: int, late: LateResults
    ) -> None:
        middleware, manager = self._middleware[depth], NO_MANAGER
        entered = False
        inner_error = None
        try:
            manager = middleware.function(job)
            async with manager:
                entered = True
                try:
                    if depth < self._innermost:
                        await self._run_middleware(job, call, depth + 1, late)
                    else:
                        await self._run_with_hooks(job, call, late)
                    return
                except BaseException as error:
                    inner_error = error
                    raise
        except BaseException as error:
            if error is not inner_error:
                check_misuse(middleware, error, manager)
            if entered or not is_skip(error):
                if (signal := plain_signal(error)) is error:
                    raise
                raise signal from signal.__cause__
        # The middleware skipped the attempt or suppressed its error; either completes the job.
        await _raise_if_halted(call)
        if inner_error is not None and holds_cancellation(inner_error):
            outcome = late.pop() if late else _as_timeout(inner_error)
            if outcome is not None:
                raise outcome

    async def _run_with_hooks(self, job: Job[Any], call: HandlerCall, late: LateResults) -> None:
        for hook in self._begin:
            context = copy_context()
            if (answer := context.run(hook.function, job)) is not None:
                await finish_hook(context, answer)
        try:
            await call.call_handler()
        except BaseException as raised:
            if call.is_halted:
                raise
            if holds_cancellation(raised):
                with trio.move_on_after(_LATE_HOOK_SECONDS, shield=True):
                    late.append(await self._run_end_hooks(job, _as_timeout(raised)))
                raise
            error = await self._run_end_hooks(job, plain_signal(raised))
            if error is None:
                await _raise_if_halted(call)
        else:
            error = await self._run_end_hooks(job, None) if self._end else None
        if error is not None:
            raise error

    async def _run_end_hooks(
        self, job: Job[Any], error: BaseException | None
    ) -> BaseException | None:
        for hook in self._end:
            context = copy_context()
            answer = context.run(hook.function, job, error)
            if answer is None or (result := await finish_hook(context, answer)) is None:
                continue
            if result is not SUCCESS and not isinstance(result, BaseException):
                raise PluginError(
                    f"{hook.name} returned a {type(result).__name__}; return None to keep the "
                    "outcome, an exception instance to replace it, or trioqueue.SUCCESS"
                ) from error
            error = None if result is SUCCESS else result
        return error


async def _raise_if_halted(call: HandlerCall) -> None:
    """Keeps a plugin from completing a job whose attempt the engine has cancelled."""
    if call.is_halted:
        await trio.lowlevel.checkpoint_if_cancelled()
        raise trio.TooSlowError("the attempt was stopped while a plugin shielded it")


def _as_timeout(cancellation: BaseException) -> trio.TooSlowError:
    error = trio.TooSlowError("a middleware's cancel scope cut the attempt short")
    error.__cause__ = cancellation
    return error
