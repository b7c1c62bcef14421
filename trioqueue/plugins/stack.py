"""Plugins in their order, and how a hook is called."""

import types
from collections.abc import Awaitable, Generator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from contextvars import Context, copy_context
from typing import Any

from trioqueue.model.errors import PluginError, Skip, sole_leaf
from trioqueue.plugins.base import Plugin
from trioqueue.plugins.validate import MIDDLEWARE, POINTS, Method, methods_of

# Stands for the context manager of a middleware that raised before it returned one.
NO_MANAGER: Any = object()


class Stack(dict[str, tuple[Method, ...]]):
    """For each extension point, the methods to call, in order."""

    @classmethod
    def of(
        cls,
        plugins: Iterable[Plugin] = (),
        hooks: Iterable[Plugin] = (),
        middleware: Iterable[Plugin] = (),
    ) -> Stack:
        methods = [
            *_methods(plugins, "plugins", frozenset(POINTS)),
            *_methods(hooks, "hooks", frozenset(POINTS) - MIDDLEWARE),
            *_methods(middleware, "middleware", MIDDLEWARE),
        ]
        return cls({point: tuple(m for m in methods if m.point == point) for point in POINTS})

    def then(self, inner: Stack) -> Stack:
        return Stack({point: self[point] + inner[point] for point in POINTS})

    def uses(self, *points: str) -> bool:
        return any(self[point] for point in points)


def as_list(plugins: Iterable[Plugin], argument: str) -> tuple[Plugin, ...]:
    if not isinstance(plugins, Iterable):
        raise PluginError(f"{argument} must be a list of plugins: write {argument}=[...]")
    return tuple(plugins)


def _methods(plugins: Iterable[Plugin], argument: str, points: frozenset[str]) -> list[Method]:
    return [
        method
        for plugin in as_list(plugins, argument)
        for method in methods_of(plugin)
        if method.point in points
    ]


def merge(groups: Iterable[Sequence[Method]]) -> list[Method]:
    """The methods of several kinds, in order. Kinds that share a plugin do not repeat it."""
    merged: list[Method] = []
    for group in groups:
        unmatched = list(merged)
        for method in group:
            if method in unmatched:
                unmatched.remove(method)
            else:
                merged.append(method)
    return merged


async def call_hook(hook: Method, *args: object) -> Any:
    """Calls a `def` or an `async def` in a copy of the context, under any loop or none."""
    context = copy_context()
    answer = context.run(hook.function, *args)
    return None if answer is None else await finish_hook(context, answer)


async def finish_hook(context: Context, answer: object) -> Any:
    """The result of a hook that was called in `context`. Hot paths skip this for `None`."""
    return await _await_in(context, answer) if isinstance(answer, Awaitable) else answer


@types.coroutine
def _await_in(context: Context, awaitable: Awaitable[Any]) -> Generator[Any, Any, Any]:
    """Runs each step of `awaitable` in `context`, as a task would, but under any loop or none."""
    steps = awaitable.__await__()
    try:
        request = context.run(steps.send, None)
        while True:
            try:
                reply = yield request
            except BaseException as error:
                request = context.run(steps.throw, error)
            else:
                request = context.run(steps.send, reply)
    except StopIteration as done:
        return done.value


def is_skip(error: BaseException) -> bool:
    return isinstance(sole_leaf(error), Skip)


def check_misuse(middleware: Method, error: BaseException, manager: object) -> None:
    """Raises a `PluginError` if `error` shows that the middleware is no proper context manager."""
    if manager is not NO_MANAGER and not isinstance(manager, AbstractAsyncContextManager):
        raise PluginError(
            f"{middleware.name} returned no async context manager; make it an async def that "
            "yields once, under @contextlib.asynccontextmanager"
        ) from None
    check_yields_once(middleware, error)


def check_yields_once(middleware: Method, error: BaseException) -> None:
    complaint = str(error) if type(error) is RuntimeError else ""
    if complaint == "generator didn't yield":
        raise PluginError(
            f"{middleware.name} ended without yielding; yield once, or raise trioqueue.Skip"
        ) from None
    if complaint.startswith("generator didn't stop"):
        raise PluginError(f"{middleware.name} yielded twice; yield exactly once") from error
