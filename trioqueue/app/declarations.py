"""What a router holds."""

import functools
import inspect
import logging
import os
from collections.abc import Callable, Hashable
from typing import Any, Protocol, get_args

import attrs

from trioqueue.model.errors import ConfigurationError
from trioqueue.model.job import Job
from trioqueue.model.job_args import Call
from trioqueue.model.kinds import Kind
from trioqueue.model.queues import Queue
from trioqueue.model.schedules import PeriodicJob
from trioqueue.model.settings import HandlerRunner
from trioqueue.model.signatures import signature_of
from trioqueue.model.sites import Site, current_site
from trioqueue.runtime.parts import name_of
from trioqueue.runtime.resources import Resource
from trioqueue.runtime.tasks import BackgroundTask

logger = logging.getLogger("trioqueue")


TASK_OR_JOB = (
    "it starts a background loop in every process. For a job, which Celery calls a task, write "
    "@app.function"
)


@attrs.frozen
class Origin:
    """Where a handler was declared, and its function before any app wrapped it."""

    site: Site | None
    function: Callable[[Job[Any]], Any]


@attrs.frozen(eq=False)
class HandlerSpec:
    """A handler or a subscriber, before any app's defaults are applied to it."""

    kind: Kind
    function: Callable[[Job[Any]], Any]
    is_async: bool
    runner: HandlerRunner | None
    # For a subscriber, the limits of its subscription.
    subscription: Queue | None = None
    # For one that a child process has to find.
    origin: Origin | None = attrs.field(kw_only=True)

    @origin.default
    def _origin(self) -> Origin | None:
        return Origin(current_site(), self.function) if self.runner == "process" else None

    # Those that are worked for its sake, besides its kind's own.
    other_queues: frozenset[str] = frozenset()


class HandlerDecorator[Args](Protocol):
    """A decorator for a function of one argument, which it returns unchanged."""

    def __call__[R](self, function: Callable[[Args], R], /) -> Callable[[Any], R]: ...


@attrs.frozen
class TopicName:
    """Stands for a topic, so that no app has two of one name."""

    name: str


Declaration = HandlerSpec | TopicName | PeriodicJob | BackgroundTask | Resource[Any]


def identities(declaration: Declaration) -> dict[Hashable, str]:
    """What no two declarations of an app may share, each with its name in an error."""
    if isinstance(declaration, HandlerSpec):
        names = [declaration.kind.name, *declaration.kind.aliases]
        return {("kind", name): f"a handler for {name}" for name in names}
    if isinstance(declaration, TopicName):
        return {declaration: f"the topic {declaration.name}"}
    if isinstance(declaration, PeriodicJob):
        return {("schedule", declaration.name): f"the schedule {declaration.name}"}
    if isinstance(declaration, BackgroundTask):
        return {("task", declaration.function): f"the task {name_of(declaration.function)}"}
    return {declaration: declaration.name}


def is_function(declaration: Declaration) -> bool:
    """Whether it is an `@app.function`."""
    return isinstance(declaration, HandlerSpec) and issubclass(declaration.kind.cls, Call)


def is_async(function: Callable[..., Any]) -> bool:
    """Sees through partials, callable objects, and plain decorators round an `async def`."""
    if isinstance(function, functools.partial):
        return is_async(function.func)
    candidates = function, inspect.unwrap(function), type(function).__call__
    return any(map(inspect.iscoroutinefunction, candidates))


def tolerating_a_blocking_wrapper(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Allows for a plain decorator that runs its `async def` to the end and returns the result.

    Awaiting that result would fail the job, and so repeat work that is done.
    """
    if inspect.iscoroutinefunction(function) or not is_async(function):
        return function
    has_warned = False

    async def call(argument: object) -> object:
        nonlocal has_warned
        if inspect.isawaitable(answer := function(argument)):
            return await answer
        if not has_warned:
            has_warned = True
            logger.warning(
                "the decorator round %s returned nothing to await, so it ran on the event loop; "
                "if it blocks, call it from a plain def handler",
                name_of(function),
            )
        return answer

    return functools.wraps(function)(call)


def check_task(function: Any) -> None:
    refusal = f"@app.task needs an async def with no arguments, unlike {name_of(function)}"
    if not callable(function) or not is_async(function):
        raise ConfigurationError(f"{refusal}; {TASK_OR_JOB}")
    try:
        signature_of(function, unwrap=False).bind()
    except TypeError:
        raise ConfigurationError(f"{refusal}; {TASK_OR_JOB}") from None


def check_args_function(function: Callable[..., Any]) -> None:
    try:
        signature_of(function, unwrap=False).bind(None)
    except TypeError:
        name = name_of(function)
        raise ConfigurationError(
            f"{name} must take one argument, the tick's time, and return a job's args; to run it "
            f"as the job, mark it with @app.function, and pass {name}.args(...)"
        ) from None
    except ValueError:  # a built-in may not show its signature
        pass


def refuse_a_generator(function: Callable[..., Any]) -> None:
    if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
        raise ConfigurationError(
            f"the handler {name_of(function)} must return its result, not yield"
        )


def check_handler(
    function: Callable[..., Any], argument: str, runner: HandlerRunner | None
) -> None:
    name = name_of(function)
    if not callable(function):
        raise ConfigurationError(f"a handler must be a function, not a {name}")
    refuse_a_generator(function)
    try:
        signature_of(function, unwrap=False).bind(None)
    except TypeError:
        raise ConfigurationError(
            f"the handler {name} must take one argument, the {argument}"
        ) from None
    if runner is not None and runner not in get_args(HandlerRunner):
        raise ConfigurationError(f"runner must be 'trio', 'asyncio' or 'process', not {runner!r}")
    if runner == "process" and os.name != "posix":
        raise ConfigurationError(f'{name} has runner="process", which needs Linux or macOS')
    if runner not in (None, "process") and not is_async(function):
        raise ConfigurationError(
            f"{name} is a plain def, which runs in a thread; drop runner=, or make it async def"
        )
