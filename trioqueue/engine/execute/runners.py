"""The places where handlers run. The rest of the engine knows them only as `Runner`."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from trioqueue.bridge.asyncio_loop import AsyncioLoop
from trioqueue.bridge.threads import ThreadCall, Threads
from trioqueue.model.attempt import Attempt
from trioqueue.model.errors import UsageError
from trioqueue.model.job import Job
from trioqueue.model.settings import Settings

Function = Callable[[Job[Any]], Any]


class Runner(Protocol):
    """Calls handlers for one run. Its methods are called on trio."""

    @property
    def capacity(self) -> int | None:
        """How many calls it takes at once, over all queues. None leaves that to the queues."""

    def call(self, function: Function, job: Job[Any], attempt: Attempt) -> Awaitable[object]:
        """Gives what the handler returns or raises.

        A timeout, a cancellation, a shutdown or a middleware's scope reaches it as trio's own
        cancellation. It must pass that on to the handler, and go on waiting until that has ended.
        """

    def cancel(self) -> None:
        """The run is over: stop waiting for the handlers that have still not ended."""


class TrioRunner:
    """Awaits an `async def` in the slot's own task."""

    capacity = None

    def call(self, function: Function, job: Job[Any], attempt: Attempt) -> Awaitable[object]:
        awaitable: Awaitable[object] = function(job)
        return awaitable

    def cancel(self) -> None:
        """A task cannot be left behind; the runtime's deadline covers one that never ends."""


class AsyncioRunner:
    """Runs an `async def` as a task of the asyncio loop that the app's resources use too."""

    capacity = None

    def __init__(self, loop: AsyncioLoop) -> None:
        self._loop = loop

    def call(self, function: Function, job: Job[Any], attempt: Attempt) -> Awaitable[object]:
        return self._loop.call(function, job)

    def cancel(self) -> None:
        """The runtime does this, as it closes the loop after the resources."""


class ThreadRunner:
    """Calls a plain `def` in a thread, which `job.check_cancelled()` can ask to stop."""

    def __init__(self, threads: Threads, capacity: int) -> None:
        self.capacity = capacity
        self._threads = threads

    async def call(self, function: Function, job: Job[Any], attempt: Attempt) -> object:
        call = ThreadCall(partial(function, job))
        attempt.check_cancelled = call.check_cancelled
        try:
            result = await self._threads.run(call)
        finally:
            attempt.check_cancelled = None  # a cycle, which would never be freed
        if inspect.iscoroutine(result):
            result.close()
            raise UsageError("this handler is a plain def, but returned a coroutine; use async def")
        return result

    def cancel(self) -> None:
        self._threads.close()


def make_runners(settings: Settings, loop: AsyncioLoop, threads: Threads) -> dict[str, Runner]:
    """By the names that `Handler.runner` uses."""
    return {
        "trio": TrioRunner(),
        "asyncio": AsyncioRunner(loop),
        "thread": ThreadRunner(threads, settings.threads),
    }
