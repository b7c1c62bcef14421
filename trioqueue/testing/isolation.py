"""Gives an app a schema of its own, and stand-ins for its resources, for the length of a block."""

import weakref
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import (
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from typing import Any

import attrs
import trio

from trioqueue.app import App
from trioqueue.app.planning import worker_config
from trioqueue.bridge.asyncio_loop import AsyncioLoop
from trioqueue.bridge.loops import Flag, run_without_loop
from trioqueue.bridge.trio_thread import TrioThread
from trioqueue.engine.client import Client
from trioqueue.engine.config import WorkerConfig
from trioqueue.engine.record.observers import EventStream
from trioqueue.engine.worker import Worker
from trioqueue.model.current import using_app
from trioqueue.model.errors import TrioqueueError, UsageError
from trioqueue.model.service import Host
from trioqueue.runtime.on_demand import standing_in
from trioqueue.runtime.resources import Resource
from trioqueue.runtime.shutdown import ShutdownResult
from trioqueue.store.connection.database import Database
from trioqueue.store.connection.sessions import Session
from trioqueue.store.schema import MigrationPolicy
from trioqueue.testing.databases import database_url, empty_schema, server_url

ALL_EVENTS = 2**31 - 1

# What has happened in each isolated app since it was last drained.
undrained: weakref.WeakKeyDictionary[App, EventStream] = weakref.WeakKeyDictionary()


class IsolatedDatabase(Database):
    """A schema that the kit has just set up, and that nothing else uses."""

    async def _prepare(self, policy: MigrationPolicy | None) -> list[int]:
        return []

    async def _mend_ids(self, session: Session, *, thoroughly: bool = False) -> None:
        pass


class _IsolatedClient(Client):
    """Like an app's own, but on such a schema, and its workers leave schedules to `tick`."""

    def __init__(self, app: App, own: Client) -> None:
        super().__init__(app, own.registry, IsolatedDatabase(own.registry.settings))
        self.observers = own.observers
        self.database.framework_transaction = own.database.framework_transaction

    def make_worker(self, config: WorkerConfig, asyncio_loop: AsyncioLoop, host: Host) -> Worker:
        return super().make_worker(attrs.evolve(config, schedules=()), asyncio_loop, host)


@contextmanager
def isolated[AnyApp: App](app: AnyApp, database: str | None = None) -> Iterator[AnyApp]:
    """The app, connected to an empty schema. Nothing runs until `drain`, or `app.running()`."""
    if app in undrained:
        raise UsageError(
            "this app is already isolated, perhaps by a fixture; use app.running(signals=False) "
            "or drain(app) here, or drop the outer one"
        )
    # A framework's own connection must reach the jobs, so its test database is used.
    url = server_url(database) if database else getattr(app, "_test_database", database_url)()
    with (
        empty_schema(url) as schema,
        app.configured(url, schema=schema, listen_url=url, listen_addr="127.0.0.1:0"),
        using_app(app),
    ):
        client = app._client = _IsolatedClient(app, app._client)
        client.database.keep_open()
        run_without_loop(worker_config(app).declare(client.database))
        with client.observers.stream(ALL_EVENTS, wants_frames=True) as undrained[app]:
            try:
                yield app
            finally:
                del undrained[app]


def check_is_under_test(app: App, helper: str) -> None:
    """Refuses the app's real database, even if an earlier `app.sync` call left it open."""
    if app in undrained or app.shutdown._is_running or app._client.database.is_open_in_a_block:
        return
    if (test_database := getattr(app, "_test_database", None)) is None:
        raise UsageError(
            f"testing.{helper} would use the app's real database; call it inside "
            "testing.isolated(app) or testing.running(app), or in app.connect() if you mean that"
        )
    test_database()  # raises unless the framework has switched to one


@asynccontextmanager
async def connected(app: App) -> AsyncIterator[None]:
    """Under a framework's test database, nothing else holds the app open."""
    async with nullcontext() if app._client.database.is_open else app.connect():
        with using_app(app):
            yield


def check_no_crash(app: App) -> None:
    if app.shutdown.result is ShutdownResult.FAILED:
        raise TrioqueueError(
            "the app shut down as FAILED: a task, resource or plugin crashed; its traceback is in "
            'the log "trioqueue"'
        )


class running[AnyApp: App]:
    """The app, running on an empty schema: on the test's own loop with `async with`, or in a
    thread with a plain `with`. Schedules fire only by `tick`. Leaving raises if a part crashed.
    """

    def __init__(self, app: AnyApp, database: str | None = None) -> None:
        self._app = app
        self._database = database

    async def __aenter__(self) -> AnyApp:
        self._async_block = self._on_this_loop()
        return await self._async_block.__aenter__()

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._async_block.__aexit__(*error)

    def __enter__(self) -> AnyApp:
        self._block = self._in_thread()
        return self._block.__enter__()

    def __exit__(self, *error: Any) -> bool | None:
        return self._block.__exit__(*error)

    @asynccontextmanager
    async def _on_this_loop(self) -> AsyncIterator[AnyApp]:
        with isolated(self._app, self._database) as app:
            async with app.running(signals=False):
                yield app
        check_no_crash(app)

    @contextmanager
    def _in_thread(self) -> Iterator[AnyApp]:
        leave = Flag()

        async def run(task_status: trio.TaskStatus[None]) -> None:
            async with self._app.running(signals=False):
                task_status.started()
                await leave.wait()

        with isolated(self._app, self._database) as app:
            thread = TrioThread(run, "trioqueue under test")
            try:
                run_without_loop(thread.reported.wait())
                if thread.has_started:
                    yield app
                leave.set()
            except BaseException:
                thread.cancel()
                raise
            finally:
                run_without_loop(thread.ended.wait())
            if thread.error is not None:
                raise thread.error
        check_no_crash(app)


@contextmanager
def override(app: App, *, resources: Mapping[Resource[Any], object]) -> Iterator[None]:
    """In this app, each resource's `value` is the given one, and a new run does not open it.

    A handler in a child process gets a pickled copy.
    """
    with ExitStack() as stack:
        for resource, value in resources.items():
            if resource not in app._declared(Resource):
                raise UsageError(
                    "each key of resources must be what this app's resource() returned; "
                    f"{getattr(resource, 'name', type(resource).__name__)} is not"
                )
            supply = stack.enter_context(resource._supplying(app, replaces=True))
            supply(value)
        stack.enter_context(standing_in(app, resources))
        yield
