"""Declarations that one module makes, and an app includes."""

import functools
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Unpack, overload
from zoneinfo import ZoneInfo

from trioqueue.app.declarations import (
    TASK_OR_JOB,
    Declaration,
    HandlerDecorator,
    HandlerSpec,
    TopicName,
    check_args_function,
    check_handler,
    check_task,
    identities,
    is_async,
    is_function,
    tolerating_a_blocking_wrapper,
)
from trioqueue.app.functions import Function, FunctionDecorator, check_function
from trioqueue.app.kinds import KindOptions, job
from trioqueue.app.topics import Topic
from trioqueue.model.calls import Parameters
from trioqueue.model.checks import MAX_INT, check_keywords, check_name
from trioqueue.model.current import current_apps, no_telling
from trioqueue.model.durations import Duration
from trioqueue.model.errors import ConfigurationError, InvalidJob, UsageError
from trioqueue.model.job import Job
from trioqueue.model.job_args import JobArgs
from trioqueue.model.kinds import KeySource, kind_of, refuse_a_kind
from trioqueue.model.options import InsertOptions, check_options
from trioqueue.model.schedules import PeriodicJob, parse_schedule, parse_zone
from trioqueue.model.settings import HandlerRunner, RunnerName
from trioqueue.model.sites import current_site
from trioqueue.runtime.resources import Resource, ResourceContext
from trioqueue.runtime.tasks import BackgroundTask

if TYPE_CHECKING:
    from trioqueue.app import App


_RENAME = 'give this function\'s kind a name of its own, as in @app.function("billing.clean_up")'


class Router:
    """Holds handlers, functions, topics, schedules, tasks and resources for `app.include`."""

    def __init__(self) -> None:
        self._declarations: list[Declaration] = []
        self._taken: set[Hashable] = set()
        # The routers that include this one. They get its later declarations too, so that the
        # order of imports does not matter.
        self._includers: weakref.WeakKeyDictionary[Router, None] = weakref.WeakKeyDictionary()
        # For child processes, which import routers by name.
        self._included: list[Router] = []
        self._site = current_site()

    def handler[T](
        self, kind: type[T], *, runner: HandlerRunner | None = None
    ) -> HandlerDecorator[Job[T]]:
        """Register the function that works the jobs of `kind`.

        An `async def` runs on trio, or on asyncio with `runner="asyncio"`; a `def`, in a thread.
        With `runner="process"`, either runs in a child process, which can be killed.
        """
        if isinstance(kind, Function):
            raise ConfigurationError(f"{kind.__name__} is an @app.function, and so its own handler")
        if not isinstance(kind, type):
            raise ConfigurationError("name the class of the job's args: @app.handler(SendEmail)")
        marked = kind_of(kind, ConfigurationError)

        def register[R](function: Callable[[Job[T]], R], /) -> Callable[[Job[T]], R]:
            check_handler(function, "job", runner)
            handle = tolerating_a_blocking_wrapper(function)
            self._declare([HandlerSpec(marked, handle, is_async(function), runner)])
            return function

        return register

    @overload
    def function[**P, T](
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> Function[P, Coroutine[Any, Any, T], T]: ...

    @overload
    def function[**P, T](self, function: Callable[P, T], /) -> Function[P, T, T]: ...

    @overload
    def function(
        self,
        name: str | None = None,
        *,
        runner: HandlerRunner | None = None,
        **options: Unpack[KindOptions],
    ) -> FunctionDecorator: ...

    def function(
        self, name: Any = None, *, runner: HandlerRunner | None = None, **options: Any
    ) -> Any:
        """Make a function a kind of job and its handler. Its parameters are the job's args.

        The kind is called `name`, or else as the function is, without its module. The options are
        those of `trioqueue.job` and of `handler`. Raises `ConfigurationError` for a wrong one, and
        for a parameter that cannot be stored.
        """
        if callable(name):
            return self.function(runner=runner, **options)(name)
        check_keywords(options, KindOptions.__annotations__, "option", ConfigurationError)

        def register(function: Callable[..., Any], /) -> Function[..., Any, Any]:
            check_function(function)
            parameters = Parameters(function)
            cls = job(function.__name__ if name is None else name, **options)(parameters.cls)
            self.handler(cls, runner=runner)(functools.wraps(function)(parameters.caller()))
            return Function(self, kind_of(cls, ConfigurationError), parameters.bind, function)

        return register

    def topic[T](self, name: str, cls: type[T], *, key: KeySource | None = None) -> Topic[T]:
        """Declare a topic of `cls` messages. `key`, a field or a function, orders delivery."""
        topic = Topic(self, name, cls, key)
        self._declare([TopicName(name)])
        return topic

    def periodic(
        self,
        name: str,
        schedule: str | Duration,
        args: JobArgs | Callable[[datetime], JobArgs | Awaitable[JobArgs | None] | None],
        *,
        timezone: str | ZoneInfo | None = None,
        **options: Unpack[InsertOptions],
    ) -> PeriodicJob:
        """Insert one job, across all processes, for each tick of a cron string or an interval.

        `args` may be a function from the tick's time to args, or to `None` for no job. A cron
        string is read in `timezone`, or else in UTC.
        """
        check_name(name, "a schedule's name", ConfigurationError)
        try:
            zone = parse_zone("UTC" if timezone is None else timezone)
            ticks = parse_schedule(schedule, zone)
            periodic = PeriodicJob(name, ticks, zone, args, options, timezone is not None)
            if check_options(options, ConfigurationError).keys() & {"run_at", "after"}:
                raise ConfigurationError(
                    "its jobs are due at the tick: drop delay, run_at and after"
                )
            refuse_a_kind(args, ConfigurationError)
            if callable(args):
                check_args_function(args)
            else:
                kind_of(type(args), ConfigurationError).codec.encode(args, MAX_INT)
        except (ConfigurationError, InvalidJob) as error:
            raise ConfigurationError(f"schedule {name}: {error}") from None
        self._declare([periodic])
        return periodic

    @overload
    def task[Task: Callable[[], Awaitable[object]]](
        self, function: Task, /, *, daemon: bool = False
    ) -> Task: ...

    @overload
    def task[Task: Callable[[], Awaitable[object]]](
        self, /, *, daemon: bool = False
    ) -> Callable[[Task], Task]: ...

    def task(self, function: Any = None, /, *, daemon: bool = False, **options: Any) -> Any:
        """Register a background loop. Shutdown waits for it, or with `daemon` cancels it.

        For what Celery calls a task, use `function`.
        """
        if options:
            raise ConfigurationError(f"@app.task takes no {next(iter(options))}=; {TASK_OR_JOB}")
        if function is None:
            return lambda function: self.task(function, daemon=daemon)
        check_task(function)
        self._declare([BackgroundTask(function, daemon)])
        return function

    def resource[T](
        self, factory: Callable[[], ResourceContext[T]], *, runner: RunnerName | None = None
    ) -> Resource[T]:
        """Register a client that opens before any handler runs, and closes after the last."""
        resource = Resource(factory, runner, self._apps)
        self._declare([resource])
        return resource

    def include(self, router: Router) -> None:
        """Take over all that `router` declares, now and later."""
        if type(router) is not Router:
            raise ConfigurationError(f"include takes a Router, not a {type(router).__name__}")
        if self in router._includers or router in self._with_includers():
            raise ConfigurationError("this router is already included")
        self._declare(router._declarations)
        router._includers[self] = None
        self._included.append(router)

    def _apps(self) -> list[App]:
        return [app for includer in self._includers for app in includer._apps()]

    def _app_of(self, sort: str, name: str) -> App:
        """The app that a topic or a function of this router acts on, for the calling code."""
        if not (apps := self._apps()):
            raise UsageError(f"{sort} {name} belongs to no app yet; call app.include(router)")
        if len(apps) == 1:
            return apps[0]
        for app in current_apps():
            if app in apps:
                return app
        active = [app for app in apps if app._client.database.is_open or app.shutdown._is_running]
        if len(active) > 1:
            raise no_telling(f"{sort} {name}", len(active))
        return (active or apps)[-1]

    def _with_included(self) -> Iterator[Router]:
        yield self
        for router in self._included:
            yield from router._with_included()

    def _with_includers(self) -> Iterator[Router]:
        yield self
        for includer in self._includers:
            yield from includer._with_includers()

    def _declare(self, declarations: Sequence[Declaration]) -> None:
        """Adds them to this router and all that include it, or to none if any refuses one."""
        routers = list(self._with_includers())
        for router in routers:
            router._check(declarations)
        for router in routers:
            router._accept(declarations)

    def _check(self, declarations: Sequence[Declaration]) -> None:
        for declaration in declarations:
            for identity, name in identities(declaration).items():
                if identity in self._taken:
                    remedy = f"; {_RENAME}" if is_function(declaration) else ""
                    raise ConfigurationError(f"{name} is already registered{remedy}")

    def _accept(self, declarations: Sequence[Declaration]) -> None:
        self._declarations += declarations
        for declaration in declarations:
            self._taken.update(identities(declaration))

    def _declared[T](self, cls: type[T]) -> list[T]:
        return [declared for declared in self._declarations if isinstance(declared, cls)]
