"""Plugins in their order, and how a hook is called."""

import types
from collections.abc import Awaitable, Generator, Iterable
from contextvars import Context, copy_context
from typing import Any

from trioqueue.model.errors import PluginError, Skip, sole_leaf
from trioqueue.plugins.base import Plugin
from trioqueue.plugins.validate import MIDDLEWARE, POINTS, Method, methods_of


class Stack(dict[str, tuple[Method, ...]]):
    """For each extension point, the methods to call, in order."""

    @classmethod
    def of(
        cls,
        plugins: Iterable[Plugin] = (),
        hooks: Iterable[Plugin] = (),
        middleware: Iterable[Plugin] = (),
    ) -> "Stack":
        methods = [
            *_methods(plugins, "plugins", frozenset(POINTS)),
            *_methods(hooks, "hooks", frozenset(POINTS) - MIDDLEWARE),
            *_methods(middleware, "middleware", MIDDLEWARE),
        ]
        return cls({point: tuple(m for m in methods if m.point == point) for point in POINTS})

    def then(self, inner: "Stack") -> "Stack":
        return Stack({point: self[point] + inner[point] for point in POINTS})

    def uses(self, *points: str) -> bool:
        return any(self[point] for point in points)


def as_list(plugins: Iterable[Plugin], argument: str) -> tuple[Plugin, ...]:
    if not isinstance(plugins, Iterable):
        raise PluginError(f"{argument} must be a list of plugins: write {argument}=[...]")
    return tuple(plugins)


def _methods(plugins: Iterable[Plugin], argument: str, side: frozenset[str]) -> list[Method]:
    return [
        method
        for plugin in as_list(plugins, argument)
        for method in methods_of(plugin)
        if method.point in side
    ]


def call_plain(hook: Method, value: object) -> None:
    copy_context().run(hook.function, value)


async def call_hook(hook: Method, *args: object) -> Any:
    """Calls a `def` or an `async def` in a copy of the context, under any loop or none."""
    context = copy_context()
    answer = context.run(hook.function, *args)
    if answer is not None and isinstance(answer, Awaitable):
        return await _await_in(context, answer)
    return answer


@types.coroutine
def _await_in(context: Context, awaitable: Awaitable[Any]) -> Generator[Any, Any, Any]:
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


def skipped_or_raise(middleware: Method, error: BaseException, manager: object) -> bool:
    """For an error from before a middleware's `yield`: whether it is `Skip`."""
    if isinstance(error, RuntimeError) and error.args == ("generator didn't yield",):
        raise PluginError(
            f"{middleware.name} ended without yielding; yield once, or raise trioqueue.Skip"
        ) from None
    if manager is not NO_MANAGER and not hasattr(manager, "__aenter__"):
        raise PluginError(
            f"{middleware.name} returned no async context manager; make it an async def that "
            "yields once, under @contextlib.asynccontextmanager"
        ) from None
    return isinstance(sole_leaf(error), Skip)


NO_MANAGER: Any = object()
