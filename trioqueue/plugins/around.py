"""`around_handler`: context managers that run wherever the handler does, inside all else."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from trioqueue.model.errors import PluginError
from trioqueue.model.job import Job
from trioqueue.plugins.stack import NO_MANAGER, check_yields_once, is_skip
from trioqueue.plugins.validate import Method

Handle = Callable[[Job[Any]], Any]


def surround(handler: Handle, methods: Sequence[Method], *, is_async: bool) -> Handle:
    """`handler`, inside each of `methods`. The first is the outermost."""
    for method in reversed(methods):
        handler = functools.wraps(handler)(_inside(method, handler, is_async=is_async))
    return handler


def _inside(method: Method, handler: Handle, *, is_async: bool) -> Handle:
    def call(job: Job[Any]) -> Any:
        with _Guard(method) as guard, guard.manager_for(job):
            try:
                guard.has_entered = True
                return handler(job)
            except BaseException as error:
                guard.inner_error = error
                raise
        return None

    async def call_async(job: Job[Any]) -> Any:
        with _Guard(method) as guard, guard.manager_for(job):
            try:
                guard.has_entered = True
                return await handler(job)
            except BaseException as error:
                guard.inner_error = error
                raise
        return None

    return call_async if is_async else call


class _Guard:
    """Lies round one plugin's context manager, and holds it to the rules of middleware."""

    __slots__ = ("_manager", "_method", "has_entered", "inner_error")

    def __init__(self, method: Method) -> None:
        self._method = method
        self._manager = NO_MANAGER
        self.has_entered = False
        self.inner_error: BaseException | None = None

    def manager_for(self, job: Job[Any]) -> Any:
        self._manager = self._method.function(job)
        return self._manager

    def __enter__(self) -> _Guard:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        inner_error, self.inner_error = self.inner_error, None
        if error is None:
            # Suppressing a cancellation would complete a job whose work was cut short.
            if inner_error is not None and not isinstance(inner_error, Exception):
                raise inner_error
        elif error is not inner_error:
            manager = self._manager
            if manager is not NO_MANAGER and not isinstance(manager, AbstractContextManager):
                raise PluginError(
                    f"{self._method.name} returned no context manager; make it a plain def that "
                    "yields once, under @contextlib.contextmanager"
                ) from None
            check_yields_once(self._method, error)
            return not self.has_entered and is_skip(error)
        return False
