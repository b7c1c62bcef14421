"""`app.sync`: the same methods, blocking. They connect on first use, in any thread or fork."""

import functools
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from trioqueue.bridge.loops import run_blocking

if TYPE_CHECKING:
    from trioqueue.app import App

P = ParamSpec("P")
T = TypeVar("T")


def blocking(
    app: Callable[[], "App"], method: Callable[P, Coroutine[Any, Any, T]]
) -> Callable[P, T]:
    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if kwargs.get("conn") is None:
            app()._binding.database.keep_open()
        return run_blocking(method(*args, **kwargs))

    return call


class SyncJobs:
    def __init__(self, app: "App") -> None:
        jobs, this = app.jobs, lambda: app
        self.get = blocking(this, jobs.get)
        self.list = blocking(this, jobs.list)
        self.count = blocking(this, jobs.count)
        self.wait = blocking(this, jobs.wait)
        self.cancel = blocking(this, jobs.cancel)
        self.retry = blocking(this, jobs.retry)
        self.delete = blocking(this, jobs.delete)
        self.cancel_many = blocking(this, jobs.cancel_many)
        self.retry_many = blocking(this, jobs.retry_many)
        self.delete_many = blocking(this, jobs.delete_many)


class SyncQueues:
    def __init__(self, app: "App") -> None:
        queues, this = app.queues, lambda: app
        self.pause = blocking(this, queues.pause)
        self.resume = blocking(this, queues.resume)
        self.stats = blocking(this, queues.stats)


class SyncApp:
    def __init__(self, app: "App") -> None:
        self._app = app
        self.insert = blocking(lambda: app, app.insert)
        self.insert_many = blocking(lambda: app, app.insert_many)
        self.jobs = SyncJobs(app)
        self.queues = SyncQueues(app)

    def close(self) -> None:
        """Close the connections now, not at exit. A later call opens them again."""
        self._app._binding.database.stop_keeping_open()
