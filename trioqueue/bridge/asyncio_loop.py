"""Calls asyncio code from trio, on one loop that all of an app's asyncio code shares."""

import asyncio
import concurrent.futures
import contextvars
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NoReturn

import trio

from trioqueue.bridge.loops import Flag
from trioqueue.bridge.mailbox import Mailbox
from trioqueue.model.errors import UsageError


class AsyncioCall:
    """One call in flight. It is the `custom_sleep_data` of the trio task that waits for it."""

    __slots__ = ("_loops", "_waiter", "_work", "error", "raise_cancel", "task", "value")

    def __init__(
        self, loops: _LoopPair, function: Callable[..., Awaitable[Any]], args: tuple[Any, ...]
    ) -> None:
        self._loops = loops
        self._waiter = trio.lowlevel.current_task()
        self._waiter.custom_sleep_data = self
        self._work = function, args, contextvars.copy_context()
        self.task: asyncio.Task[None] | None = None
        self.value: Any = None
        self.error: BaseException | None = None
        self.raise_cancel: Callable[[], NoReturn] | None = None

    # On the asyncio side.

    def start(self) -> None:
        function, args, context = self._work
        self.task = self._loops.loop.create_task(self._run(function, args), context=context)
        self.task.add_done_callback(self._report)

    async def _run(self, function: Callable[..., Awaitable[Any]], args: tuple[Any, ...]) -> None:
        try:
            self.value = await function(*args)
        except BaseException as error:  # asyncio would let SystemExit stop the loop
            self.error = error

    def _report(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():  # before its first step
            self.error = asyncio.CancelledError()
        self.task = None
        self._loops.to_trio.post(self.resume)

    def _cancel(self) -> None:
        if self.task is not None:
            self.task.cancel()

    # On the trio side.

    def abort(self, raise_cancel: Callable[[], NoReturn]) -> trio.lowlevel.Abort:
        self.raise_cancel = raise_cancel
        self._loops.to_asyncio.post(self._cancel)
        return trio.lowlevel.Abort.FAILED

    def abandon(self) -> None:
        self.error = asyncio.CancelledError()
        self._loops.to_asyncio.post(self._cancel)
        self.resume()

    def resume(self) -> None:
        calls = self._loops.calls
        if self in calls:
            calls.remove(self)
            trio.lowlevel.reschedule(self._waiter)
            if not calls:
                self._loops.idle.unpark_all()


class _LoopPair:
    """One trio run and the asyncio loop that it calls: the host program's, or else a new one."""

    def __init__(self, host: asyncio.AbstractEventLoop | None) -> None:
        self.token = trio.lowlevel.current_trio_token()
        self.calls: set[AsyncioCall] = set()
        self.idle = trio.lowlevel.ParkingLot()
        self.stopped = Flag()
        self._owns_loop = host is None
        self.loop = host or self._start_thread()
        self.to_asyncio = Mailbox(self.loop.call_soon_threadsafe)
        self.to_trio = Mailbox(self.token.run_sync_soon)

    def _start_thread(self) -> asyncio.AbstractEventLoop:
        made: concurrent.futures.Future[asyncio.AbstractEventLoop] = concurrent.futures.Future()
        threading.Thread(
            target=self._run, args=[made], name="trioqueue-asyncio", daemon=True
        ).start()
        return made.result()

    def _run(self, made: concurrent.futures.Future[asyncio.AbstractEventLoop]) -> None:
        try:
            # Named outright, since psycopg cannot run on Windows's default.
            with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
                made.set_result(runner.get_loop())
                while self._owns_loop:
                    # A handler's child task may raise these; whoever awaits it still gets them.
                    with suppress(SystemExit, KeyboardInterrupt):
                        runner.get_loop().run_forever()
        except OSError as error:  # out of file descriptors, say
            if made.done():
                raise
            made.set_exception(error)
        finally:
            self.stopped.set()

    def stop(self) -> None:
        if self._owns_loop:
            self.to_asyncio.post(self._stop_loop)
        else:
            self.stopped.set()

    def _stop_loop(self) -> None:
        if self._owns_loop:
            self._owns_loop = False
            self.loop.stop()


class AsyncioLoop:
    """A stock asyncio loop in a thread that starts on first use, and again after `aclose`."""

    def __init__(self) -> None:
        # A program's own running loop, to use instead of a thread until `aclose`.
        self.host: asyncio.AbstractEventLoop | None = None
        self._loops: _LoopPair | None = None

    @property
    def current(self) -> asyncio.AbstractEventLoop | None:
        return self.host if self._loops is None else self._loops.loop

    async def call[*Ts, T](self, function: Callable[[*Ts], Awaitable[T]], *args: *Ts) -> T:
        """Await `function(*args)` as an asyncio task. Cancelling cancels that, and waits for it."""
        await trio.lowlevel.checkpoint_if_cancelled()
        loops = self._loops
        if loops is None or loops.token is not trio.lowlevel.current_trio_token():
            if loops is not None:  # left by an earlier trio.run
                loops.stop()
            loops = self._loops = _LoopPair(self.host)
        call = AsyncioCall(loops, function, args)
        loops.calls.add(call)
        loops.to_asyncio.post(call.start)
        await trio.lowlevel.wait_task_rescheduled(call.abort)
        if call.error is None:
            value: T = call.value
            return value
        if not isinstance(call.error, asyncio.CancelledError):
            raise call.error
        if call.raise_cancel is not None:
            try:
                call.raise_cancel()
            except BaseException as cancelled:
                raise cancelled from call.error  # which shows where the task was waiting
        raise UsageError("the asyncio task was cancelled, but not by its caller") from call.error

    async def aclose(self) -> None:
        """Wait for the calls in flight, then stop the loop. Cancelling this abandons them."""
        loops = self._loops
        try:
            while loops is not None and loops.calls:
                await loops.idle.park()
        finally:
            self._loops = self.host = None
            if loops is not None:
                for call in tuple(loops.calls):
                    call.abandon()
                loops.stop()
        if loops is not None:
            await loops.stopped.wait()
