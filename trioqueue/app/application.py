"""The app: its settings, the ways to run it, and the methods that producers call."""

import os
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, Self, Unpack

from trioqueue.app.declarations import Declaration, HandlerSpec
from trioqueue.app.doctor import diagnose
from trioqueue.app.jobs import Jobs
from trioqueue.app.planning import make_plan, plugin_routes
from trioqueue.app.queues import Queues
from trioqueue.app.router import Router
from trioqueue.app.schedules import Schedules
from trioqueue.app.subscriptions import Topics
from trioqueue.app.sync import SyncApp
from trioqueue.app.workers import Workers
from trioqueue.bridge.asyncio_loop import AsyncioLoop
from trioqueue.engine.client import Client
from trioqueue.engine.record.observers import EventStream
from trioqueue.engine.registry import Handler, Registry
from trioqueue.engine.worker import Worker
from trioqueue.model import celery
from trioqueue.model.checks import check_int
from trioqueue.model.current import using_app
from trioqueue.model.durations import Duration, to_seconds
from trioqueue.model.errors import ConfigurationError, UsageError
from trioqueue.model.job_args import JobArgs
from trioqueue.model.kinds import check_retry
from trioqueue.model.omitted import OMITTED
from trioqueue.model.operations import Finding
from trioqueue.model.options import Insert, Inserted, InsertOptions
from trioqueue.model.queues import Queue, check_queues
from trioqueue.model.retry import RetryPolicy
from trioqueue.model.settings import SettingArguments, Settings, load_settings
from trioqueue.plugins.base import Plugin
from trioqueue.plugins.stack import Stack, as_list
from trioqueue.runtime import run
from trioqueue.runtime.shutdown import Shutdown, ShutdownResult
from trioqueue.store.connection import transactions
from trioqueue.store.connection.database import Database
from trioqueue.store.schema import MigrationPolicy
from trioqueue.store.script import as_script, migration_statements
from trioqueue.store.sql import latest_version

if TYPE_CHECKING:
    from trioqueue.runtime.http import HttpServer


class App(Router):
    """A service's jobs, subscribers and HTTP server. Creating one does no I/O.

    A setting that is left out comes from `TRIOQUEUE_<NAME>`, or else has its default.
    """

    def __init__(
        self,
        database: str | None = None,
        *,
        queues: Mapping[str, Queue] | None = None,
        plugins: Iterable[Plugin] = (),
        hooks: Iterable[Plugin] = (),
        middleware: Iterable[Plugin] = (),
        http: Callable[..., Awaitable[None]] | None = None,
        retry: RetryPolicy | None = None,
        **settings: Unpack[SettingArguments],
    ) -> None:
        super().__init__()
        if http is not None and not callable(http):
            raise ConfigurationError(f"http must be an ASGI app, not a {type(http).__name__}")
        plugins, hooks = as_list(plugins, "plugins"), as_list(hooks, "hooks")
        middleware = as_list(middleware, "middleware")
        self._plugins = Stack.of(plugins, hooks, middleware)
        self._listed_plugins = (*plugins, *hooks, *middleware)
        self._queues = check_queues({} if queues is None else queues)
        self._retry = check_retry(retry)
        self._http = http
        self._asyncio_loop = AsyncioLoop()
        # The server and the worker of the latest run.
        self._server: HttpServer | None = None
        self._worker: Worker | None = None
        # Hears of a run's worker before that can claim a job.
        self._on_worker: Callable[[], None] = lambda: None
        self._client = self._new_client(
            load_settings({"database": database, **settings}, os.environ)
        )
        self.shutdown = Shutdown()
        self.jobs = Jobs(self)
        self.queues = Queues(self)
        self.topics = Topics(self)
        self.schedules = Schedules(self)
        self.workers = Workers(self)
        self.sync = SyncApp(self)

    @property
    def settings(self) -> Settings:
        """The settings in force."""
        return self._client.registry.settings

    def configure(self, database: str | None = None, **settings: Unpack[SettingArguments]) -> None:
        """Change some settings of an app that is neither connected nor running."""
        changed = load_settings({"database": database, **settings}, {}, self.settings)
        self._replace_client(self._new_client(changed))

    @contextmanager
    def configured(
        self, database: str | None = None, **settings: Unpack[SettingArguments]
    ) -> Iterator[Self]:
        """Like `configure`, for the length of a block."""
        before = self.settings
        self.configure(database, **settings)
        try:
            yield self
        finally:
            self._replace_client(self._new_client(before))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            return celery.missing(self, name, celery.OF_AN_APP, "app")

    # Connecting and running.

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Self]:
        """Insert, publish and inspect only: no handlers run, and signals are untouched."""
        database = self._client.database
        async with database.opened(database.policy_on_connect):
            with using_app(self):
                yield self

    @asynccontextmanager
    async def running(self, signals: bool = True) -> AsyncIterator[Self]:
        """Run everything round a block. Leaving the block counts as `drained()`."""
        async with run.running(make_plan(self), self.shutdown, signals=signals):
            yield self

    async def serve(self, signals: bool = True) -> ShutdownResult:
        """Run everything until a shutdown has begun and ended."""
        return await run.serve(make_plan(self), self.shutdown, signals=signals)

    def run_blocking(self) -> NoReturn:
        """From a plain `def main`: serve, then exit the process with the result's code."""
        run.run_blocking(make_plan(self), self.shutdown)

    @property
    def conninfo(self) -> str:
        """A libpq connection string for its database, an embedded one too, with any password."""
        return self._client.database.conninfo

    @property
    def serves_http(self) -> bool:
        """Whether running opens a port: for `http=`, `health=True` or a plugin's routes."""
        return self._http is not None or self.settings.health or bool(plugin_routes(self))

    @property
    def http_address(self) -> tuple[str, int]:
        """The host and port that the HTTP server is bound to."""
        if self._server is None:
            raise UsageError("no HTTP server has started; pass http=, and ask inside app.running()")
        return self._server.address

    async def migrate(self) -> list[int]:
        """Create or upgrade the schema, and put back any missing function.

        Returns the versions that this applied.
        """
        async with self._client.database.opened(MigrationPolicy.REPAIR) as applied:
            return applied

    def migration_statements(self, from_version: int = 0) -> list[str]:
        """The SQL that sets up the schema, or upgrades it, for those who run their own migrations.

        Commit each statement of an upgrade alone, so that no lock is held across them.
        """
        check_int(from_version, "from_version", ConfigurationError, low=0, high=latest_version())
        return migration_statements(self._client.database.sql, from_version)

    def migration_sql(self, from_version: int = 0) -> str:
        """`migration_statements` as one script, with the line `-- statement` before each."""
        return as_script(self.migration_statements(from_version))

    async def diagnose(self, patience: Duration = 60) -> list[Finding]:
        """Check the database, and what may hold jobs up. It needs no `connect()`.

        A transaction counts as holding back vacuum once it has been open for `patience`.
        """
        return await diagnose(self._client.database, to_seconds(patience, "patience", UsageError))

    # Producing.

    async def insert[Result = Any](
        self, args: JobArgs[Result], *, conn: object = OMITTED, **options: Unpack[InsertOptions]
    ) -> Inserted[Result]:
        """Insert one job, in `conn`'s transaction if one is given."""
        client = self._client
        conn = transactions.conn_for_insert(client.database, conn)
        [inserted] = await client.inserter.insert([args], conn, options)
        return inserted

    async def insert_many(
        self,
        jobs: Iterable[JobArgs | Insert],
        *,
        conn: object = OMITTED,
        **options: Unpack[InsertOptions],
    ) -> list[Inserted]:
        """Insert all of `jobs` or none. Wrap one in `Insert` to give it options of its own."""
        client = self._client
        conn = transactions.conn_for_insert(client.database, conn)
        return await client.inserter.insert(jobs, conn, options)

    def transaction(self) -> AbstractAsyncContextManager[transactions.Connection]:
        """A pooled connection in a transaction, which commits unless the block raises."""
        return transactions.transaction(self._client.database)

    def connection(self) -> AbstractAsyncContextManager[transactions.Connection]:
        """A pooled connection, in autocommit."""
        return transactions.connection(self._client.database)

    @asynccontextmanager
    async def events(self, buffer: int = 10_000) -> AsyncIterator[EventStream]:
        """What happens to jobs in this process. A reader `buffer` behind loses the oldest."""
        size = check_int(buffer, "buffer", ConfigurationError)
        with self._client.observers.stream(size) as stream:
            yield stream

    # For child processes, which unpickle what these return, and call it.

    def _blank(self) -> Callable[[], App]:
        """Makes an app in place of this one, if this one cannot be imported."""
        return App

    def _child_setup(self) -> Callable[[], object] | None:
        """Sets a framework up."""
        return None

    # Keeping the client in step with the settings and the declarations.

    def _apps(self) -> list[App]:
        return [self]

    def _new_client(self, settings: Settings) -> Client:
        client = Client(self, Registry(settings, self._plugins, self._retry), Database(settings))
        for spec in self._declared(HandlerSpec):
            client.add_handler(_resolve(client.registry, spec))
        return client

    def _replace_client(self, client: Client) -> None:
        self._client.database.stop_keeping_open()
        if self.shutdown._is_running or self._client.database.is_open:
            raise UsageError("settings cannot change while the app is connected or running")
        self._client = client

    def _check(self, declarations: Sequence[Declaration]) -> None:
        if self.shutdown._is_running:
            raise UsageError("the app is running; register everything before app.running()")
        super()._check(declarations)
        for declaration in declarations:
            if isinstance(declaration, HandlerSpec):
                # Raises now if one of the kind's plugins is written wrongly.
                _resolve(self._client.registry, declaration)

    def _accept(self, declarations: Sequence[Declaration]) -> None:
        super()._accept(declarations)
        for declaration in declarations:
            if isinstance(declaration, HandlerSpec):
                self._client.add_handler(_resolve(self._client.registry, declaration))


def _resolve(registry: Registry, spec: HandlerSpec) -> Handler:
    runner = spec.runner or (registry.settings.runner if spec.is_async else "thread")
    return registry.resolve(spec.kind, spec.function, runner, is_async=spec.is_async)
