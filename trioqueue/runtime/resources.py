"""Clients that open before any handler runs, and close after the last has finished."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    contextmanager,
    nullcontext,
)
from typing import Any, ClassVar

import attrs

from trioqueue.bridge.asyncio_loop import AsyncioLoop
from trioqueue.bridge.loops import in_thread, run_without_loop
from trioqueue.model.current import current_apps, no_telling
from trioqueue.model.errors import ConfigurationError, UsageError
from trioqueue.model.settings import RunnerName, check_runner
from trioqueue.model.sites import current_site
from trioqueue.runtime.parts import Part, name_of

#: What a resource's factory returns: a context manager, async or blocking.
type ResourceContext[T] = AbstractAsyncContextManager[T] | AbstractContextManager[T]


@attrs.frozen(eq=False)
class _Supply[T]:
    """One source of a resource's value for one app."""

    app: object
    # Whether a run uses this value instead of opening the resource, as for `testing.override`.
    replaces: bool
    # Empty until it has opened.
    values: list[T] = attrs.Factory(list)


class Resource[T]:
    """A client that is open while the app runs, made by `app.resource`. Read it as `value`.

    `factory` is called on the runner's loop, once per run, and returns a context manager.
    """

    # In a child process, gives each resource's value, since no run opens them there.
    _on_demand: ClassVar[Callable[[Resource[Any]], Any] | None] = None

    def __init__(
        self,
        factory: Callable[[], ResourceContext[T]],
        runner: RunnerName | None = None,
        apps: Callable[[], Sequence[object]] = tuple,
    ) -> None:
        if not callable(factory):
            raise ConfigurationError(
                "a resource takes a function that returns a context manager, so that each run "
                f"gets a new one; got a {type(factory).__name__}: write `lambda: ...` around it"
            )
        self.factory = factory
        self.runner = None if runner is None else check_runner(runner, "a resource's runner")
        self._apps = apps
        self._site = current_site()
        self._supplies: list[_Supply[T]] = []

    @property
    def name(self) -> str:
        return f"resource {name_of(self.factory)}"

    @property
    def value(self) -> T:
        """What its context manager yielded. If several apps share it, that of the caller's app."""
        if (on_demand := Resource._on_demand) is not None:
            value: T = on_demand(self)
            return value
        values = {id(s.app): s.values[0] for s in tuple(self._supplies) if s.values}
        for app in current_apps():
            if id(app) in values:
                return values[id(app)]
            if app in self._apps():
                raise self._not_open()
        if len(values) > 1:
            raise no_telling(self.name, len(values))
        if not values:
            raise self._not_open()
        return values.popitem()[1]

    def _not_open(self) -> UsageError:
        return UsageError(
            f"{self.name} is not open; use its value inside app.running(), in a handler, a "
            "request, a task or a resource declared after it"
        )

    @contextmanager
    def _supplying(self, app: object, *, replaces: bool) -> Iterator[Callable[[T], None]]:
        """Yields a function that sets `app`'s value, until the block ends. The latest counts.

        A late call, as from a thread that was abandoned while opening, has no effect.
        """
        supply = _Supply[T](app, replaces)
        self._supplies.append(supply)
        try:
            yield supply.values.append
        finally:
            self._supplies.remove(supply)

    async def _hold(
        self, app: object, default_runner: RunnerName, loop: AsyncioLoop, part: Part
    ) -> None:
        if any(supply.app is app and supply.replaces for supply in tuple(self._supplies)):
            await part.hold(nullcontext())
            return
        on_asyncio = (self.runner or default_runner) == "asyncio"
        with self._supplying(app, replaces=False) as supply:
            manager = await (loop.call(self._make) if on_asyncio else self._make())
            if not isinstance(manager, AbstractAsyncContextManager):
                await in_thread(lambda: _hold_blocking(part, manager, supply))
            elif on_asyncio:
                await loop.call(part.hold, manager, supply)
            else:
                await part.hold(manager, supply)

    async def _make(self) -> ResourceContext[T]:
        made: object = self.factory()
        if isinstance(made, AbstractAsyncContextManager | AbstractContextManager):
            return made
        if inspect.iscoroutine(made):
            made.close()
        raise ConfigurationError(
            f"{self.name} must return a context manager, not {type(made).__name__}; yield the "
            "client from a function marked @contextlib.contextmanager or @asynccontextmanager"
        )


def _hold_blocking[T](
    part: Part, manager: AbstractContextManager[T], on_open: Callable[[T], None]
) -> None:
    # One thread opens and closes it, so it is closed even if the start was cancelled meanwhile.
    with manager as value:
        on_open(value)
        part.started()
        run_without_loop(part.closing.wait())
