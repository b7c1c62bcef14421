"""Declarations that one module makes, and an app includes."""

import weakref
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from typing import Any, Protocol, TypeVar, overload

from trioqueue.app.declarations import Declaration, HandlerSpec, check_handler, identities, is_async
from trioqueue.model.errors import ConfigurationError
from trioqueue.model.job import Job
from trioqueue.model.kinds import kind_of
from trioqueue.model.settings import Runner
from trioqueue.runtime.parts import name_of
from trioqueue.runtime.resources import Manager, Resource
from trioqueue.runtime.tasks import BackgroundTask

T = TypeVar("T")
R = TypeVar("R")
Args_co = TypeVar("Args_co", covariant=True)
Task = TypeVar("Task", bound=Callable[[], Awaitable[object]])


class Registers(Protocol[Args_co]):
    """A decorator for a function of one argument, which it returns unchanged."""

    def __call__(self, function: Callable[[Args_co], R], /) -> Callable[[Any], R]: ...


class Router:
    """Holds handlers, topics, schedules, tasks and resources for `app.include`."""

    def __init__(self) -> None:
        self._declarations: list[Declaration] = []
        self._taken: set[Hashable] = set()
        # Told of later declarations too, so that the order of imports does not matter.
        self._includers: weakref.WeakSet[Router] = weakref.WeakSet()

    def handler(self, kind: type[T], *, runner: Runner | None = None) -> Registers[Job[T]]:
        """Register the function that works the jobs of `kind`.

        An `async def` runs on trio, or on asyncio with `runner="asyncio"`; a `def`, in a thread.
        """
        if not isinstance(kind, type):
            raise ConfigurationError("name the class of the job's args: @app.handler(SendEmail)")
        marked = kind_of(kind, ConfigurationError)

        def register(function: Callable[[Job[T]], R], /) -> Callable[[Job[T]], R]:
            check_handler(function, "job", runner)
            self._declare([HandlerSpec(marked, function, is_async(function), runner)])
            return function

        return register

    @overload
    def task(self, function: Task, /, *, daemon: bool = False) -> Task: ...

    @overload
    def task(self, /, *, daemon: bool = False) -> Callable[[Task], Task]: ...

    def task(self, function: Any = None, /, *, daemon: bool = False) -> Any:
        """Register a background loop. Shutdown waits for it, or with `daemon` cancels it."""
        if function is None:
            return lambda function: self.task(function, daemon=daemon)
        if not callable(function) or not is_async(function):
            raise ConfigurationError(f"the task {name_of(function)} must be an async def")
        self._declare([BackgroundTask(function, daemon)])
        return function

    def resource(
        self, factory: Callable[[], Manager[T]], *, runner: Runner | None = None
    ) -> Resource[T]:
        """Register a client that opens before any handler runs, and closes after the last."""
        resource = Resource(factory, runner)
        self._declare([resource])
        return resource

    def include(self, router: "Router") -> None:
        """Take over all that `router` declares, now and later."""
        if type(router) is not Router:
            raise ConfigurationError(f"include takes a Router, not a {type(router).__name__}")
        if self in router._includers or router in self._with_includers():
            raise ConfigurationError("this router is already included")
        self._declare(router._declarations)
        router._includers.add(self)

    def _with_includers(self) -> Iterator["Router"]:
        yield self
        for includer in self._includers:
            yield from includer._with_includers()

    def _declare(self, declarations: Sequence[Declaration]) -> None:
        """All of them everywhere, or none anywhere."""
        routers = list(self._with_includers())
        for router in routers:
            router._check(declarations)
        for router in routers:
            router._accept(declarations)

    def _check(self, declarations: Sequence[Declaration]) -> None:
        for declaration in declarations:
            for identity, name in identities(declaration).items():
                if identity in self._taken:
                    raise ConfigurationError(f"{name} is already registered")

    def _accept(self, declarations: Sequence[Declaration]) -> None:
        self._declarations += declarations
        for declaration in declarations:
            self._taken.update(identities(declaration))

    def _declared(self, cls: type[T]) -> list[T]:
        return [declared for declared in self._declarations if isinstance(declared, cls)]
