"""The plugin interface."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    nullcontext,
)
from datetime import datetime
from enum import Enum, auto
from typing import Any, Final, Protocol, TypedDict, Unpack

import attrs

from trioqueue.model.app_type import App
from trioqueue.model.events import Event, Metric
from trioqueue.model.job import Job
from trioqueue.model.options import Inserted
from trioqueue.model.schedules import PeriodicJob
from trioqueue.model.states import State


class Success(Enum):
    """The type of `SUCCESS`."""

    SUCCESS = auto()


#: Return it from `work_end` to clear the attempt's error.
SUCCESS: Final = Success.SUCCESS

#: What `work_end` returns: a new error, `SUCCESS`, or `None` to keep the outcome.
WorkEndResult = BaseException | Success | None
#: What any other hook returns, so that it may be a `def` or an `async def`.
HookResult = Awaitable[None] | None
#: What middleware returns, as a function under `@asynccontextmanager` does.
MiddlewareContext = AbstractAsyncContextManager[object]


@attrs.define(kw_only=True)
class InsertParams:
    """One job on its way in, with its defaults merged. Changes are checked before it is stored."""

    kind: str
    encoded_args: bytes
    queue: str
    priority: int
    max_attempts: int
    delay: float | None
    run_at: datetime | None
    tags: list[str]
    metadata: dict[str, Any]
    key: str | None
    # For a publish, the topic's name, which `kind` and `queue` then equal. None for a job.
    topic: str | None = None
    # The caller's object, to read: only `encoded_args` is stored.
    args: Any = attrs.field(repr=False)


class BatchConnection(Protocol):
    """The insert's own transaction, whichever driver the producer uses."""

    async def execute(self, sql: str, params: Sequence[Any] | None = None) -> list[tuple[Any, ...]]:
        """Run one statement, with `%s` placeholders, and return its rows."""


@attrs.define
class InsertBatch:
    """The jobs of one insert. Each may be changed, but none added or dropped."""

    params: tuple[InsertParams, ...] = attrs.field(on_setattr=attrs.setters.frozen)
    conn: BatchConnection = attrs.field(on_setattr=attrs.setters.frozen)
    # After the middleware's `yield`: one for each of `params`.
    results: tuple[Inserted, ...] = ()


class Plugin:
    """Extends inserts, attempts and the life of an app. Override any of its methods.

    A hook is a `def` or an `async def`; middleware is an `@asynccontextmanager` that yields once.
    One instance serves many jobs at once.
    """

    #: ASGI apps by exact path, which the app's HTTP server serves. Read at each start.
    routes: Mapping[str, Callable[..., Awaitable[None]]] = {}

    def insert_many(self, batch: InsertBatch, /) -> MiddlewareContext:
        """Middleware round a whole batch; one insert is a batch of one."""
        return _nothing()

    def insert_begin(self, params: InsertParams, /) -> HookResult:
        """Before each job is stored. May change `params`."""

    def insert_end(self, result: Inserted, /) -> HookResult:
        """After each job is stored, in the insert's transaction."""

    def work(self, job: Job[Any], /) -> MiddlewareContext:
        """Middleware round one attempt, its hooks included."""
        return _nothing()

    def work_begin(self, job: Job[Any], /) -> HookResult:
        """Before the handler."""

    def work_end(
        self, job: Job[Any], error: BaseException | None, /
    ) -> Awaitable[WorkEndResult] | WorkEndResult:
        """After the handler. `None` keeps the outcome, an exception replaces it, and `SUCCESS`
        clears it.
        """

    def around_handler(self, job: Job[Any], /) -> AbstractContextManager[object]:
        """A plain context manager round the handler alone, in its own thread, loop or process.

        It is the place for an ORM, a locale, and whatever else is tied to a thread.
        """
        return nullcontext()

    def job_finalize(self, job: Job[Any], state: State, /) -> HookResult:
        """After a final state is stored. Its errors are logged."""

    def periodic_jobs_start(self, jobs: Sequence[PeriodicJob], /) -> HookResult:
        """Before a newly elected leader starts inserting periodic jobs."""

    def on_event(self, event: Event, /) -> None:
        """Observe an event. A plain `def`, on the hot path."""

    def on_metric(self, metric: Metric, /) -> None:
        """Observe a metric. A plain `def`, on the hot path."""

    def lifespan(self, app: App, /) -> MiddlewareContext:
        """Middleware round the runtime's life."""
        return _nothing()

    def flush(self) -> HookResult:
        """Send the last metrics and traces, within the flush grace."""


@asynccontextmanager
async def _nothing() -> AsyncIterator[None]:
    yield


class PluginFunctions(TypedDict, total=False):
    """The keyword arguments of `plugin()`: one for each method of `Plugin`."""

    insert_many: Callable[[InsertBatch], MiddlewareContext]
    insert_begin: Callable[[InsertParams], HookResult]
    insert_end: Callable[[Inserted], HookResult]
    work: Callable[[Job[Any]], MiddlewareContext]
    work_begin: Callable[[Job[Any]], HookResult]
    work_end: Callable[[Job[Any], BaseException | None], Awaitable[WorkEndResult] | WorkEndResult]
    around_handler: Callable[[Job[Any]], AbstractContextManager[object]]
    job_finalize: Callable[[Job[Any], State], HookResult]
    periodic_jobs_start: Callable[[Sequence[PeriodicJob]], HookResult]
    on_event: Callable[[Event], None]
    on_metric: Callable[[Metric], None]
    lifespan: Callable[[App], MiddlewareContext]
    flush: Callable[[], HookResult]


class FunctionPlugin(Plugin):
    """What `plugin()` returns. It holds its functions as attributes of the instance."""


def plugin(**functions: Unpack[PluginFunctions]) -> Plugin:
    """A plugin made of functions, named as the methods of `Plugin` are."""
    made = FunctionPlugin()
    vars(made).update(functions)
    return made
