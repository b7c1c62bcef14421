"""Clients that open before any handler runs, and close after the last has finished."""

import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import Generic, TypeVar

from trioqueue.bridge.asyncio_loop import AsyncioLoop
from trioqueue.bridge.loops import in_thread, run_blocking
from trioqueue.model.errors import ConfigurationError, UsageError
from trioqueue.model.settings import Runner, check_runner
from trioqueue.runtime.parts import Part, name_of

T = TypeVar("T")

Manager = AbstractAsyncContextManager[T] | AbstractContextManager[T]


class Resource(Generic[T]):
    """`factory` is called on the runner's loop, once per run, and returns a context manager."""

    def __init__(self, factory: Callable[[], Manager[T]], runner: Runner | None = None) -> None:
        if not callable(factory):
            raise ConfigurationError(
                "a resource takes a function that returns a context manager, so that each run "
                f"gets a new one; got a {type(factory).__name__}: write `lambda: ...` around it"
            )
        self.factory = factory
        self.runner = None if runner is None else check_runner(runner, "a resource's runner")
        self._opened: list[T] = []
        # The test kit's, by the block that gave each. The latest counts.
        self._stand_ins: dict[object, T] = {}

    @property
    def name(self) -> str:
        return f"resource {name_of(self.factory)}"

    @property
    def value(self) -> T:
        """What the open context manager gave."""
        if self._stand_ins:
            return next(reversed(self._stand_ins.values()))
        try:
            return self._opened[0]
        except IndexError:
            raise UsageError(
                f"{self.name} is not open; use its value inside app.running(), in a handler, a "
                "request, a task or a resource declared after it"
            ) from None

    async def _hold(self, part: Part, default_runner: Runner, loop: AsyncioLoop) -> None:
        if self._stand_ins:
            await part.hold(nullcontext())
            return
        on_asyncio = (self.runner or default_runner) == "asyncio"
        # A list per run, so that a thread abandoned while opening cannot fill a later run's.
        opened: list[T] = []
        self._opened = opened
        try:
            manager = await (loop.call(self._make) if on_asyncio else self._make())
            if not isinstance(manager, AbstractAsyncContextManager):
                await in_thread(lambda: _hold_blocking(part, manager, opened.append))
            elif on_asyncio:
                await loop.call(part.hold, manager, opened.append)
            else:
                await part.hold(manager, opened.append)
        finally:
            self._opened = []

    async def _make(self) -> Manager[T]:
        made: object = self.factory()
        if isinstance(made, AbstractAsyncContextManager | AbstractContextManager):
            return made
        if inspect.iscoroutine(made):
            made.close()
        raise ConfigurationError(
            f"{self.name} must return a context manager, not {type(made).__name__}; yield the "
            "client from a function marked @contextlib.contextmanager or @asynccontextmanager"
        )


def _hold_blocking(
    part: Part, manager: AbstractContextManager[T], on_open: Callable[[T], None]
) -> None:
    # One thread opens and closes it, so even an open that was given up on gets its close.
    with manager as value:
        on_open(value)
        part.started()
        run_blocking(part.closing.wait())
