"""`app.sync`: the same methods, blocking. They connect on first use, in any thread or fork."""

import asyncio
import builtins
import functools
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, overload

from trioqueue.app.api import Api
from trioqueue.bridge.loops import is_on_a_loop, run_without_loop
from trioqueue.model.durations import Duration
from trioqueue.model.errors import UsageError
from trioqueue.model.options import Inserted

if TYPE_CHECKING:
    from trioqueue.app import App


def blocking[**P, T](
    app: Callable[[], App], method: Callable[P, Coroutine[Any, Any, T]], *, inserts: bool = False
) -> Callable[P, T]:
    """`method`, as a blocking function.

    With `inserts`, `conn` defaults to a framework's connection, even outside a transaction.
    """

    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        sync = app().sync
        if inserts and "conn" not in kwargs and (conn := sync._default_conn()) is not None:
            kwargs["conn"] = conn
        if kwargs.get("conn") is None:
            # Blocking a loop that the app does not use, such as a notebook's, is allowed.
            if is_on_a_loop() and _uses_this_loop(sync._app):
                raise UsageError(
                    "a blocking call would stall the event loop of this thread; use "
                    f"`await {_name_of(method, sync._app)}(...)` here, or call it in another thread"
                )
            return sync._connected(functools.partial(method, *args, **kwargs))
        return run_without_loop(method(*args, **kwargs))

    return call


def _uses_this_loop(app: App) -> bool:
    loop = asyncio._get_running_loop()
    runs_handlers = loop is not None and loop is app._asyncio_loop.current
    return runs_handlers or app._client.database.is_open_on_this_loop


def _name_of(method: Any, app: App) -> str:
    owner = method.__self__
    if isinstance(owner, Api):
        return f"app.{type(owner).__name__.lower()}.{method.__name__}"
    return f"{'app' if owner is app else 'topic'}.{method.__name__}"


class SyncJobs:
    """`app.sync.jobs`: the methods of `app.jobs`, blocking."""

    def __init__(self, app: App) -> None:
        jobs, this = app.jobs, lambda: app
        self.get = blocking(this, jobs.get)
        self.list = blocking(this, jobs.list)
        self.ids = blocking(this, jobs.ids)
        self.count = blocking(this, jobs.count)
        self.wait = blocking(this, jobs.wait)
        self.cancel = blocking(this, jobs.cancel)
        self.retry = blocking(this, jobs.retry)
        self.delete = blocking(this, jobs.delete)
        self.cancel_many = blocking(this, jobs.cancel_many)
        self.retry_many = blocking(this, jobs.retry_many)
        self.delete_many = blocking(this, jobs.delete_many)
        self.steps = blocking(this, jobs.steps)
        self.dependencies = blocking(this, jobs.dependencies)
        self.dependants = blocking(this, jobs.dependants)
        self._result: Callable[..., Any] = blocking(this, jobs.result)

    # Spelt out, since `blocking` would keep only the first overload.
    @overload
    def result[T](
        self, job: Inserted[T], type: None = None, timeout: Duration | None = None
    ) -> T: ...

    @overload
    def result[T](
        self, job: int | Inserted, type: builtins.type[T], timeout: Duration | None = None
    ) -> T: ...

    @overload
    def result(
        self, job: int | Inserted, type: object = None, timeout: Duration | None = None
    ) -> Any: ...

    def result(
        self, job: int | Inserted, type: object = None, timeout: Duration | None = None
    ) -> Any:
        """`app.jobs.result`, blocking."""
        return self._result(job, type, timeout)


class SyncQueues:
    """`app.sync.queues`: the methods of `app.queues`, blocking."""

    def __init__(self, app: App) -> None:
        queues, this = app.queues, lambda: app
        self.pause = blocking(this, queues.pause)
        self.resume = blocking(this, queues.resume)
        self.stats = blocking(this, queues.stats)
        self.activity = blocking(this, queues.activity)


class SyncTopics:
    """`app.sync.topics`: the methods of `app.topics`, blocking."""

    def __init__(self, app: App) -> None:
        topics, this = app.topics, lambda: app
        self.subscriptions = blocking(this, topics.subscriptions)
        self.unsubscribe = blocking(this, topics.unsubscribe)
        self.dead_letters = blocking(this, topics.dead_letters)
        self.replay = blocking(this, topics.replay)


class SyncSchedules:
    """`app.sync.schedules`: the methods of `app.schedules`, blocking."""

    def __init__(self, app: App) -> None:
        schedules, this = app.schedules, lambda: app
        self.list = blocking(this, schedules.list)
        self.remove = blocking(this, schedules.remove)
        self.fire = blocking(this, schedules.fire)


class SyncWorkers:
    """`app.sync.workers`: the methods of `app.workers`, blocking."""

    def __init__(self, app: App) -> None:
        self.list = blocking(lambda: app, app.workers.list)


class SyncApp:
    """`app.sync`: the app's methods, blocking."""

    def __init__(self, app: App) -> None:
        self._app = app
        self.insert = blocking(lambda: app, app.insert, inserts=True)
        self.insert_many = blocking(lambda: app, app.insert_many, inserts=True)
        self.jobs = SyncJobs(app)
        self.queues = SyncQueues(app)
        self.topics = SyncTopics(app)
        self.schedules = SyncSchedules(app)
        self.workers = SyncWorkers(app)

    def close(self) -> None:
        """Close the connections now, not at exit. A later call opens them again."""
        self._app._client.database.stop_keeping_open()

    def _default_conn(self) -> object:
        """A framework's current connection, for inserts that leave `conn` out."""
        return None

    def _connected[T](self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        self._app._client.database.keep_open()
        return run_without_loop(call())
