"""The parts that an app builds from its settings, and builds again if those change."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from trioqueue.app.declarations import HandlerSpec
from trioqueue.bridge.asyncio_loop import AsyncioLoop
from trioqueue.engine.handlers import Handler
from trioqueue.engine.host import JobHost
from trioqueue.engine.inserter import Inserter
from trioqueue.engine.waiting import Waiting
from trioqueue.model.job import Job
from trioqueue.model.retry import RetryPolicy
from trioqueue.model.settings import Settings
from trioqueue.plugins.stack import Stack
from trioqueue.store.database import Database

if TYPE_CHECKING:
    from trioqueue.app import App


class Binding:
    def __init__(
        self, app: "App", settings: Settings, plugins: Stack, retry: RetryPolicy | None
    ) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.host = JobHost(app, settings, self.database, plugins)
        self.inserter = Inserter(self.host)
        self.waiting = Waiting(self.database, settings.poll_interval)
        self.asyncio_loop = AsyncioLoop()
        # The test kit fires them by hand.
        self.fires_schedules = True
        self._retry = retry

    def bind(self, spec: HandlerSpec) -> Handler:
        kind = spec.kind
        function: Callable[[Job[Any]], Awaitable[object]] = spec.function
        if not spec.is_async:
            function = partial(self.host.call_in_thread, spec.function)
        elif (spec.runner or self.settings.runner) == "asyncio":
            function = partial(_call_on_asyncio, self.asyncio_loop, spec.function)
        return Handler(
            kind=kind,
            function=function,
            needs_thread=not spec.is_async,
            timeout=kind.timeout or self.settings.job_timeout,
            retry=kind.retry or self._retry,
            plugins=self.host.plugins_for(kind),
        )


def _call_on_asyncio(
    loop: AsyncioLoop, function: Callable[[Job[Any]], Awaitable[object]], job: Job[Any]
) -> Awaitable[object]:
    return loop.call(function, job)
