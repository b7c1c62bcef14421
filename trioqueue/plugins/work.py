"""Runs one attempt through its middleware and hooks. Always on trio."""

from typing import Any, Protocol

import trio

from trioqueue.model.errors import PluginError
from trioqueue.model.job import Job
from trioqueue.model.outcomes import plain_signal
from trioqueue.plugins.base import SUCCESS
from trioqueue.plugins.stack import NO_MANAGER, Stack, call_hook, skipped_or_raise

# How long `work_end` hooks get once a middleware's own cancel scope has cut the handler short.
_LATE_HOOK_SECONDS = 1.0


class Attempt(Protocol):
    @property
    def is_interrupted(self) -> bool:
        """Whether the engine is taking the job away, which no plugin may overrule."""

    async def call_handler(self) -> None: ...


def holds_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(trio.Cancelled) is not None
    return isinstance(error, trio.Cancelled)


class WorkChain:
    def __init__(self, stack: Stack) -> None:
        self._middleware = stack["work"]
        self._begin = stack["work_begin"]
        self._end = stack["work_end"]

    async def run(self, job: Job[Any], attempt: Attempt) -> None:
        """Returns if the job is to complete."""
        if self._middleware:
            await self._wrap(job, attempt, 0, [])
        else:
            await self._hooked(job, attempt, [])

    async def _wrap(
        self, job: Job[Any], attempt: Attempt, depth: int, left: list[BaseException | None]
    ) -> None:
        """`left` takes what `work_end` made of a handler that a middleware cut short."""
        middleware, manager = self._middleware[depth], NO_MANAGER
        entered = False
        inner_error = None
        try:
            manager = middleware.function(job)
            async with manager:
                entered = True
                try:
                    if depth + 1 < len(self._middleware):
                        await self._wrap(job, attempt, depth + 1, left)
                    else:
                        await self._hooked(job, attempt, left)
                    return
                except BaseException as error:
                    inner_error = error
                    raise
        except BaseException as error:
            if entered or not skipped_or_raise(middleware, error, manager):
                raise
        if inner_error is not None:
            # Suppressing an error completes the job; suppressing a cancellation does not.
            if attempt.is_interrupted:
                await trio.lowlevel.checkpoint_if_cancelled()
            if holds_cancellation(inner_error) and (
                outcome := left.pop() if left else _cut_short(inner_error)
            ):
                raise outcome

    async def _hooked(
        self, job: Job[Any], attempt: Attempt, left: list[BaseException | None]
    ) -> None:
        for hook in self._begin:
            await call_hook(hook, job)
        error = None
        try:
            await attempt.call_handler()
        except BaseException as raised:
            if attempt.is_interrupted:
                raise
            if holds_cancellation(raised):
                with trio.move_on_after(_LATE_HOOK_SECONDS, shield=True):
                    left.append(await self._judge(job, _cut_short(raised)))
                raise
            error = plain_signal(raised)
        if self._end:
            error = await self._judge(job, error)
        if error is not None:
            raise error

    async def _judge(self, job: Job[Any], error: BaseException | None) -> BaseException | None:
        for hook in self._end:
            verdict = await call_hook(hook, job, error)
            if verdict is None:
                continue
            if verdict is not SUCCESS and not isinstance(verdict, BaseException):
                raise PluginError(
                    f"{hook.name} returned a {type(verdict).__name__}; return None to keep the "
                    "outcome, an exception instance to replace it, or trioqueue.SUCCESS"
                ) from error
            error = None if verdict is SUCCESS else verdict
        return error


def _cut_short(cancellation: BaseException) -> trio.TooSlowError:
    error = trio.TooSlowError("a middleware's cancel scope cut the attempt short")
    error.__cause__ = cancellation
    return error
