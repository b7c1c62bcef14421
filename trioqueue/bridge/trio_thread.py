"""Runs trio code on a thread of its own, where a blocked caller cannot hold it up."""

import contextvars
import threading
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from trioqueue.bridge.loops import Flag
from trioqueue.model.errors import sole_leaf

_UNWIND_SECONDS = 1.0


class TrioThread:
    """Starts `async_fn(task_status=...)` under a new `trio.run`. Any loop may wait on its flags."""

    def __init__(self, async_fn: Callable[..., Awaitable[object]], name: str) -> None:
        self.reported = Flag()  # it has started, or has ended without starting
        self.ended = Flag()
        self.has_started = False
        self.start_value: object = None
        self.error: BaseException | None = None
        self._async_fn = async_fn
        self._cancelled = Flag()
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=[self._run], name=name, daemon=True).start()

    def started(self, value: object = None) -> None:
        self.has_started, self.start_value = True, value
        self.reported.set()

    def cancel(self) -> None:
        self._cancelled.set()

    def _run(self) -> None:
        try:
            trio.run(self._main)
        except BaseException as error:
            self.error = sole_leaf(error)
        finally:
            self.ended.set()
            self.reported.set()

    async def _main(self) -> None:
        async def work() -> None:
            await self._async_fn(task_status=self)
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(work)
            await self._cancelled.wait()
            nursery.cancel_scope.cancel()


async def run_on_own_thread(
    async_fn: Callable[..., Awaitable[object]],
    *,
    name: str,
    task_status: trio.TaskStatus[Any] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Forwards `started()`, errors and cancellation. It abandons a thread that will not stop."""
    await trio.lowlevel.checkpoint_if_cancelled()
    thread = TrioThread(async_fn, name)
    try:
        await thread.reported.wait()
        if thread.has_started:
            task_status.started(thread.start_value)
        await thread.ended.wait()
    finally:
        thread.cancel()
        with trio.CancelScope(shield=True):
            await thread.ended.wait(_UNWIND_SECONDS)
        if thread.error is not None:
            raise thread.error
