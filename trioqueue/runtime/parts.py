"""A part is one task of the runtime, which can be cancelled, or crash, without the others."""

import functools
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import trio

from trioqueue.bridge.loops import Flag
from trioqueue.model.errors import sole_leaf


def name_of(function: object) -> str:
    """Never its repr, which may show a partial's arguments, passwords among them."""
    if isinstance(function, functools.partial):
        return name_of(function.func)
    name: str = getattr(function, "__name__", type(function).__name__)
    if name == "<lambda>" and (code := getattr(function, "__code__", None)):
        return f"<lambda at {code.co_filename}:{code.co_firstlineno}>"
    return name


class Part:
    """Runs `body(part)` in a task of its own, and reports a crash instead of raising it.

    A part that `lasts` calls `started`, then stays until `closing` is set.
    """

    def __init__(
        self,
        nursery: trio.Nursery,
        name: str,
        body: Callable[[Part], Awaitable[object]],
        on_crash: Callable[[Part, BaseException], None],
        *,
        lasts: bool,
    ) -> None:
        self.name = name
        self.has_started = False
        self.reported = Flag()  # it has started, or has ended without starting
        self.closing = Flag()
        self.ended = trio.Event()
        self.task: trio.lowlevel.Task | None = None
        self._scope = trio.CancelScope()
        self._body = body
        self._on_crash = on_crash
        self._lasts = lasts
        nursery.start_soon(self._run, name=name)

    def started(self, value: object = None) -> None:
        """Makes a part a `trio.TaskStatus`. Any thread may call it."""
        self.has_started = True
        self.reported.set()

    def cancel(self) -> None:
        self._scope.cancel()
        self.closing.set()

    async def hold(
        self,
        manager: AbstractAsyncContextManager[Any],
        on_open: Callable[[Any], None] = lambda value: None,
    ) -> None:
        """Keep `manager` open until this part closes. Works on trio and on asyncio."""
        async with manager as value:
            on_open(value)
            self.started()
            await self.closing.wait()

    async def _run(self) -> None:
        self.task = trio.lowlevel.current_task()
        try:
            # No scope above this one is ever cancelled, so no Cancelled gets past it.
            with self._scope:
                await trio.lowlevel.checkpoint_if_cancelled()
                await self._body(self)
            if self._lasts and not self.closing.is_set():
                raise RuntimeError("it ended while the app still needed it")
        except BaseException as error:
            self._on_crash(self, sole_leaf(error))
        finally:
            self.ended.set()
            self.reported.set()
