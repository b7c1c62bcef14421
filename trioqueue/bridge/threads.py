"""Threads of an app's own for `def` handlers, so that they cannot starve trio's."""

import contextvars
import queue
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import trio

from trioqueue.bridge.mailbox import Mailbox

_current_call: contextvars.ContextVar[ThreadCall] = contextvars.ContextVar("trioqueue.call")


def check_cancelled() -> None:
    """In a function that `Threads` runs: raises if its call has been cancelled."""
    if (call := _current_call.get(None)) is not None:
        call.check_cancelled()


class ThreadCall:
    """One call of a blocking function. Cancelling it only asks: the function has to look."""

    __slots__ = ("_context", "_function", "_raise_cancel", "error", "value", "waiter")

    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function
        self._context = contextvars.copy_context()
        self._raise_cancel: Callable[[], NoReturn] | None = None
        self.waiter = trio.lowlevel.current_task()
        self.value: Any = None
        self.error: BaseException | None = None

    def check_cancelled(self) -> None:
        if self._raise_cancel is not None:
            self._raise_cancel()

    def run(self) -> None:
        try:
            self._context.run(_current_call.set, self)
            self.value = self._context.run(self._function)
        except BaseException as error:
            self.error = error
        finally:
            del self._context  # a cycle, which would leave each job to the collector

    def abort(self, raise_cancel: Callable[[], NoReturn]) -> trio.lowlevel.Abort:
        self._raise_cancel = raise_cancel
        return trio.lowlevel.Abort.FAILED


def _start_daemon(serve: Callable[[], None]) -> None:
    threading.Thread(target=serve, name="trioqueue handler", daemon=True).start()


class Threads:
    """Starts one for each call that finds none free; the caller bounds the calls in flight.

    Waking a thread costs more than a quick call. So only one is being woken at a time: it wakes the
    next if calls are left, and then takes them itself for as long as it finds any.
    """

    def __init__(self, start_thread: Callable[[Callable[[], None]], None] | None = None) -> None:
        self._start_thread = start_thread or _start_daemon
        self._to_trio = Mailbox(trio.lowlevel.current_trio_token().run_sync_soon)
        self._to_run: deque[ThreadCall] = deque()
        # False ends the thread that gets it.
        self._wakeups: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._is_waking = False
        self._in_flight: set[ThreadCall] = set()
        self._started = 0
        self._closed = False

    async def run(self, call: ThreadCall) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._started <= len(self._in_flight):
            self._start_thread(self._serve)
            self._started += 1
        self._in_flight.add(call)
        self._to_run.append(call)
        self._wake_one()
        await trio.lowlevel.wait_task_rescheduled(call.abort)
        if self._closed:
            call.check_cancelled()
        if call.error is not None:
            raise call.error
        return call.value

    def close(self) -> None:
        """Abandons the calls in flight, whose callers must all have been cancelled."""
        self._closed = True
        for call in tuple(self._in_flight):
            self._resume(call)
        for _ in range(self._started):
            self._wakeups.put(False)

    def _wake_one(self) -> None:
        if not self._is_waking:
            self._is_waking = True
            self._wakeups.put(True)

    def _serve(self) -> None:
        while self._wakeups.get():
            self._is_waking = False
            self._to_trio.send()
            while self._run_next():
                pass

    def _run_next(self) -> bool:
        try:
            call = self._to_run.popleft()
        except IndexError:
            self._to_trio.send()
            return False
        if self._to_run:
            self._wake_one()  # in case this call blocks
        call.run()
        # If the next call blocks, the thread that is being woken sends this on.
        self._to_trio.hold(partial(self._resume, call))
        if not self._is_waking:
            self._to_trio.send()
        return True

    def _resume(self, call: ThreadCall) -> None:
        if call in self._in_flight:
            self._in_flight.remove(call)
            trio.lowlevel.reschedule(call.waiter)
