"""Lets trio code await asyncio code, on a trio-asyncio loop that the runtime opens and closes.

Importing trio-asyncio patches asyncio for the whole process, so nothing else imports this module.
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import ParamSpec, TypeVar

import trio

from trioqueue.app import Router
from trioqueue.model.errors import sole_leaf
from trioqueue.runtime.parts import name_of
from trioqueue.runtime.resources import Resource

try:
    import trio_asyncio  # type: ignore[import-untyped, import-not-found, unused-ignore]
except Exception as error:
    _problem = (
        "does not load on Python {}.{}".format(*sys.version_info)
        if sys.version_info >= (3, 14) or not isinstance(error, ModuleNotFoundError)
        else "is not installed (it is in the extra trioqueue[asyncio])"
    )
    raise ImportError(
        f'trio-asyncio {_problem}; give the handler runner="asyncio" instead, which runs it on '
        "a stock asyncio loop and needs no extra"
    ) from error

P = ParamSpec("P")
T = TypeVar("T")


class AsyncioBridge:
    """Lets trio handlers await asyncio code. Create it before the resources that use it."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._loop: Resource[asyncio.AbstractEventLoop] = router.resource(
            trio_asyncio.open_loop, runner="trio"
        )

    async def call(
        self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Await `function(...)` as an asyncio task. Cancelling cancels that, and waits for it."""

        async def run() -> T:
            return await function(*args, **kwargs)

        loop = self._loop.value
        # Each job starts with clean context variables, and this is where asyncio finds its loop.
        token = trio_asyncio.current_loop.set(loop)
        try:
            result: T = await trio_asyncio.aio_as_trio(run, loop=loop)()
        finally:
            trio_asyncio.current_loop.reset(token)
        return result

    def resource(self, factory: Callable[[], AbstractAsyncContextManager[T]]) -> Resource[T]:
        """Like `app.resource`, for an asyncio client that lives on the bridge's loop."""

        @asynccontextmanager
        async def opened() -> AsyncIterator[T]:
            closing = asyncio.Event()
            loop = self._loop.value

            # One task enters and leaves it, as asyncio's timeouts and task groups require.
            async def hold(task_status: trio.TaskStatus[T]) -> None:
                async with factory() as value:
                    task_status.started(value)
                    await closing.wait()

            async def start(task_status: trio.TaskStatus[T]) -> None:
                await self.call(hold, task_status)

            try:
                async with trio.open_nursery() as nursery:
                    yield await nursery.start(start)
                    loop.call_soon(closing.set)
            except BaseExceptionGroup as group:
                raise sole_leaf(group) from None

        opened.__name__ = name_of(factory)
        return self._router.resource(opened, runner="trio")
