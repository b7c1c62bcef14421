"""Lets trio code await asyncio code, on the loop that all of an app's asyncio code shares."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext

from trioqueue.app import Router
from trioqueue.bridge.asyncio_loop import AsyncioLoop
from trioqueue.runtime.resources import Resource


class AsyncioBridge:
    """Lets trio handlers and tasks await asyncio code. Create it before the resources that use it.

    That code runs in another thread, beside the handlers and resources with `runner="asyncio"`.
    """

    def __init__(self, router: Router) -> None:
        def asyncio_bridge() -> nullcontext[AsyncioLoop]:
            return nullcontext(router._app_of("this", "AsyncioBridge")._asyncio_loop)

        self._router = router
        # As a resource, it refuses calls outside a run, whose loop nothing would stop.
        self._loop = router.resource(asyncio_bridge, runner="trio")

    async def call[**P, T](
        self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Await `function(...)` as an asyncio task. Cancelling cancels that, and waits for it.

        Raises `UsageError` unless the app is running.
        """
        return await self._loop.value.call(lambda: function(*args, **kwargs))

    def resource[T](self, factory: Callable[[], AbstractAsyncContextManager[T]]) -> Resource[T]:
        """Like `app.resource`, for an asyncio client that lives on the bridge's loop."""
        return self._router.resource(factory, runner="asyncio")
