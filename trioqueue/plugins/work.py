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

# How long `work_end` hooks get once a middleware's own cancel scope has cut the handler short.
_LATE_HOOK_SECONDS = 1.0

# Takes what `work_end` made of a handler that a middleware cut short.
Verdicts = list[BaseException | None]


class Attempt(Protocol):
    @property
    def is_halted(self) -> bool:
        """Whether the engine has cancelled the plugins too, which none of them may overrule."""

    async def call_handler(self) -> None: ...


def holds_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(trio.Cancelled) is not None
    return isinstance(error, trio.Cancelled)


class WorkChain:
    def __init__(self, stack: Stack) -> None:
        self._middleware = stack["work"]
        self._innermost = len(self._middleware) - 1
        self._begin = stack["work_begin"]
        self._end = stack["work_end"]

    def run(self, job: Job[Any], attempt: Attempt) -> Awaitable[None]:
        """Returns if the job is to complete."""
        if self._middleware:
            return self._wrap(job, attempt, 0, [])
        return self._hooked(job, attempt, [])

    async def _wrap(self, job: Job[Any], attempt: Attempt, depth: int, late: Verdicts) -> None:
        middleware, manager = self._middleware[depth], NO_MANAGER
        entered = False
        inner_error = None
        try:
            manager = middleware.function(job)
            async with manager:
                entered = True
                try:
                    if depth < self._innermost:
                        await self._wrap(job, attempt, depth + 1, late)
                    else:
                        await self._hooked(job, attempt, late)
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
        # It skipped the attempt or suppressed its error, either of which completes the job.
        await _yield_to_engine(attempt)
        if inner_error is not None and holds_cancellation(inner_error):
            outcome = late.pop() if late else _cut_short(inner_error)
            if outcome is not None:
                raise outcome

    async def _hooked(self, job: Job[Any], attempt: Attempt, late: Verdicts) -> None:
        for hook in self._begin:
            context = copy_context()
            if (answer := context.run(hook.function, job)) is not None:
                await finish_hook(context, answer)
        try:
            await attempt.call_handler()
        except BaseException as raised:
            if attempt.is_halted:
                raise
            if holds_cancellation(raised):
                with trio.move_on_after(_LATE_HOOK_SECONDS, shield=True):
                    late.append(await self._judge(job, _cut_short(raised)))
                raise
            error = await self._judge(job, plain_signal(raised))
            if error is None:
                await _yield_to_engine(attempt)
        else:
            error = await self._judge(job, None) if self._end else None
        if error is not None:
            raise error

    async def _judge(self, job: Job[Any], error: BaseException | None) -> BaseException | None:
        for hook in self._end:
            context = copy_context()
            answer = context.run(hook.function, job, error)
            if answer is None or (verdict := await finish_hook(context, answer)) is None:
                continue
            if verdict is not SUCCESS and not isinstance(verdict, BaseException):
                raise PluginError(
                    f"{hook.name} returned a {type(verdict).__name__}; return None to keep the "
                    "outcome, an exception instance to replace it, or trioqueue.SUCCESS"
                ) from error
            error = None if verdict is SUCCESS else verdict
        return error


async def _yield_to_engine(attempt: Attempt) -> None:
    """Keeps a plugin from making a success of an attempt that the engine is taking away."""
    if attempt.is_halted:
        await trio.lowlevel.checkpoint_if_cancelled()
        raise trio.TooSlowError("the attempt was stopped while a plugin shielded it")


def _cut_short(cancellation: BaseException) -> trio.TooSlowError:
    error = trio.TooSlowError("a middleware's cancel scope cut the attempt short")
    error.__cause__ = cancellation
    return error
