"""Lets one coroutine run under trio, under asyncio, or blocking with no loop at all."""

import asyncio
import enum
import math
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import trio

from trioqueue.model.errors import UsageError

# The thread that is inside `run_without_loop`. Not a bool, since another thread may inherit the
# context and start a loop of its own.
_blocking: ContextVar[int | None] = ContextVar("trioqueue.blocking", default=None)


class Loop(enum.Enum):
    """What can drive a coroutine here."""

    TRIO = "trio"
    ASYNCIO = "asyncio"
    NONE = "blocking"


_EVENTS: dict[Loop, Callable[[], trio.Event | asyncio.Event | threading.Event]] = {
    Loop.TRIO: trio.Event,
    Loop.ASYNCIO: asyncio.Event,
    Loop.NONE: threading.Event,
}


def current_loop() -> Loop:
    """What is driving the calling coroutine."""
    if _blocking.get() == threading.get_ident():
        return Loop.NONE
    if asyncio._get_running_loop() is not None and asyncio.current_task() is not None:
        return Loop.ASYNCIO
    return Loop.TRIO if trio.lowlevel.in_trio_task() else Loop.NONE


def current_task() -> object:
    """What is running the calling coroutine: a task, or else the id of a thread."""
    match current_loop():
        case Loop.TRIO:
            return trio.lowlevel.current_task()
        case Loop.ASYNCIO:
            return asyncio.current_task()
        case Loop.NONE:
            return threading.get_ident()


def is_on_a_loop() -> bool:
    """Whether this thread is running one, which blocking here would stall."""
    return trio.lowlevel.in_trio_run() or asyncio._get_running_loop() is not None


def run_without_loop[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only through this module and blocking connections."""
    token = _blocking.set(threading.get_ident())
    try:
        coroutine.send(None)
        while True:
            coroutine.throw(UsageError("code that app.sync runs cannot await an event loop"))
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        _blocking.reset(token)


async def in_thread[T](function: Callable[[], T]) -> T:
    """Call a blocking function without blocking the loop. Cancellation abandons it."""
    match current_loop():
        case Loop.TRIO:
            # Its own limiter: handlers may have filled the default one.
            limiter = trio.CapacityLimiter(1)
            return await trio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=limiter)
        case Loop.ASYNCIO:
            return await asyncio.to_thread(function)
        case Loop.NONE:
            return function()


@asynccontextmanager
async def give_up_after(seconds: float) -> AsyncIterator[None]:
    """Raises `TimeoutError`. Blocking code cannot be cancelled, so it runs on."""
    match current_loop():
        case Loop.TRIO:
            with trio.move_on_after(max(seconds, 0)) as scope:
                yield
            if scope.cancelled_caught:
                raise TimeoutError
        case Loop.ASYNCIO:
            async with asyncio.timeout(seconds):
                yield
        case Loop.NONE:
            yield


async def sleep(seconds: float) -> None:
    await Flag().wait(seconds)


class LocalEvent:
    """A one-shot event among the tasks of one loop, or among threads. Cheaper than a `Flag`."""

    __slots__ = ("_event",)

    def __init__(self) -> None:
        self._event = _EVENTS[current_loop()]()

    def set(self) -> None:
        self._event.set()

    async def wait(self) -> None:
        if isinstance(self._event, threading.Event):
            self._event.wait()
        else:
            await self._event.wait()


class Flag:
    """A one-shot event that any thread may set and any loop, or none, may wait for.

    One that no signal handler sets may say so. It then wakes a task of the setter's own trio loop
    directly, which spares two system calls and a pass of the loop.
    """

    __slots__ = ("_is_set", "_is_signal_safe", "_wakers")

    def __init__(self, *, signal_safe: bool = True) -> None:
        self._is_set = False
        self._is_signal_safe = signal_safe
        self._wakers: set[Callable[[], object]] = set()

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        # Takes no lock, so a signal handler may call it. No wake-up is lost, because a waiter
        # registers before it reads the flag.
        self._is_set = True
        for wake in tuple(self._wakers):
            wake()

    async def wait(self, timeout: float = math.inf) -> bool:
        """Whether the flag was set within `timeout` seconds."""
        match current_loop():
            case Loop.TRIO:
                await self._wait_on_trio(timeout)
            case Loop.ASYNCIO:
                await self._wait_on_asyncio(timeout)
            case Loop.NONE:
                self._wait_blocking(timeout)
        return self._is_set

    @contextmanager
    def calling(self, wake: Callable[[], object]) -> Iterator[None]:
        """In the block, whoever sets the flag calls `wake`. If it is already set, this does."""
        self._wakers.add(wake)
        try:
            if self._is_set:
                wake()
            yield
        finally:
            self._wakers.discard(wake)

    async def _wait_on_trio(self, timeout: float) -> None:
        event, token = trio.Event(), trio.lowlevel.current_trio_token()

        def wake() -> None:
            is_direct = not self._is_signal_safe and trio.lowlevel.in_trio_task()
            if is_direct and trio.lowlevel.current_trio_token() is token:
                event.set()
                return
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(event.set)

        with self.calling(wake), trio.move_on_after(max(timeout, 0)):
            await event.wait()

    async def _wait_on_asyncio(self, timeout: float) -> None:
        event, loop = asyncio.Event(), asyncio.get_running_loop()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(event.set)

        with self.calling(wake), suppress(TimeoutError):
            async with asyncio.timeout(None if timeout == math.inf else timeout):
                await event.wait()

    def _wait_blocking(self, timeout: float) -> None:
        event = threading.Event()
        with self.calling(event.set):
            event.wait(None if timeout == math.inf else timeout)
