"""An app's database. It is open for as long as any `connect()` or `running()` block is."""

import atexit
import logging
import math
import os
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from time import monotonic

import psycopg
import trio

from trioqueue.bridge.loops import Loop, current_loop, in_thread, run_without_loop
from trioqueue.model.errors import ConfigurationError, DatabaseUnavailable, UsageError
from trioqueue.model.service import inside_work
from trioqueue.model.settings import Settings
from trioqueue.store.connection.pool import Checkout, Pool
from trioqueue.store.connection.sessions import (
    OwnSession,
    Params,
    Rows,
    Session,
    close_session,
    open_session,
    run_read_committed,
    was_closed_as_idle,
)
from trioqueue.store.connection.url import embedded_folder, to_conninfo
from trioqueue.store.schema import MigrationPolicy, check_schema, ensure_schema
from trioqueue.store.sql import Sql

logger = logging.getLogger("trioqueue")


_EMBEDDED_STOP_SECONDS = 2.0

# A connection that is opened this soon after the last check of the ids needs none of its own.
_ID_CHECK_SECONDS = 1.0

# Each is called before any app's database is used, and may raise to forbid that.
guards: list[Callable[[Database], None]] = []


@asynccontextmanager
async def _embedded_url(folder: Path) -> AsyncIterator[str]:
    from trioqueue.store.embedded import EmbeddedServer, start_embedded

    started: list[EmbeddedServer] = []
    # Held while starting, so that a start which was abandoned is still followed by its release.
    starting = threading.Lock()

    def start() -> None:
        with starting:
            started.append(start_embedded(folder))

    def release() -> None:
        with starting:
            for server in started:
                server.release()

    pid = os.getpid()

    try:
        await in_thread(start)
        yield started[0].url
    finally:
        if os.getpid() != pid:
            pass  # a fork shares its parent's use
        elif current_loop() is Loop.TRIO:
            with trio.move_on_after(_EMBEDDED_STOP_SECONDS, shield=True):
                await in_thread(release)
        else:
            await in_thread(release)


class Database:
    """Owns an app's pool, starts its embedded server, and sees that the schema is fit for use."""

    def __init__(self, settings: Settings) -> None:
        self.sql = Sql(settings.schema)
        self._settings = settings
        self._folder = embedded_folder(settings.database or "")
        self._conninfo = ""
        if settings.database and self._folder is None:
            self._conninfo = to_conninfo(settings.database, "database")
        self._listen_conninfo = ""
        if settings.listen_url and settings.listen_url != settings.database:
            self._listen_conninfo = to_conninfo(settings.listen_url, "listen_url")
        self._lock = threading.Lock()
        self._users = 0
        self._pool: Pool | None = None
        self._schema_seen = False
        self._keeping = threading.Lock()
        self._kept: AsyncExitStack | None = None
        # For each open block on an event loop, that loop's thread.
        self._loop_threads: list[int] = []
        self._has_shut_down = False
        self._ids_checked_at = -math.inf
        # Gives the connection of a web framework's transaction, if the caller is inside one.
        self.framework_transaction: Callable[[], object] = lambda: None
        self.policy_on_connect = (
            MigrationPolicy.CREATE if settings.migrate else MigrationPolicy.CHECK
        )
        _databases.add(self)

    @property
    def is_open(self) -> bool:
        return self._pool is not None

    @property
    def conninfo(self) -> str:
        if not self._conninfo or (self._folder is not None and not self.is_open):
            raise UsageError(
                "the app has no server yet; give it a database, and ask for an embedded one's "
                "address while the app is connected"
            )
        return self._conninfo

    @property
    def direct_conninfo(self) -> str:
        """Past any pooler, if the settings say how."""
        return self._listen_conninfo or self.conninfo

    @property
    def is_open_in_a_block(self) -> bool:
        """As opposed to only being kept open after a blocking call."""
        return self._users > (self._kept is not None)

    @property
    def is_open_on_this_loop(self) -> bool:
        return threading.get_ident() in self._loop_threads

    @asynccontextmanager
    async def opened(self, policy: MigrationPolicy | None) -> AsyncIterator[list[int]]:
        """Yields the versions of the schema that it applied. `None` does not look at it."""
        self._ask_guards()
        if self._settings.database is None:
            raise ConfigurationError(
                "this app needs a database: give it a PostgreSQL URL, in App(database=...) or "
                'TRIOQUEUE_DATABASE_URL, or use database="embedded" for a private one'
            )
        async with AsyncExitStack() as stack:
            if self._folder is not None:
                url = await stack.enter_async_context(_embedded_url(self._folder))
                self._conninfo = to_conninfo(url, "database")
            self._join()
            stack.callback(self._leave)
            if current_loop() is not Loop.NONE:
                self._loop_threads.append(thread := threading.get_ident())
                stack.callback(self._loop_threads.remove, thread)
            applied = await self._prepare(policy)
            self._schema_seen |= policy is not None
            yield applied

    async def _prepare(self, policy: MigrationPolicy | None) -> list[int]:
        try:
            async with self.borrow() as session:
                if policy is None:
                    return []
                applied = await ensure_schema(session, self.sql, policy)
                # A function that is missing is for the workers and the doctor to report.
                with suppress(psycopg.ProgrammingError):
                    await self._mend_ids(session, thoroughly=policy is MigrationPolicy.REPAIR)
                return applied
        except psycopg.OperationalError as error:
            raise DatabaseUnavailable(f"the database failed at start: {error}") from None

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Open, with no connection until one is needed. Another process has checked the schema."""
        self._join()
        self._schema_seen = True
        try:
            yield
        finally:
            self._leave()

    def keep_open(self) -> None:
        """For blocking callers, who have no block to hold it open."""
        if self._kept is None and not (self.is_open and inside_work.get()):
            with self._keeping:
                if self._kept is None:
                    stack = AsyncExitStack()
                    run_without_loop(stack.enter_async_context(self.opened(self.policy_on_connect)))
                    self._kept = stack
                    atexit.register(self.stop_keeping_open)

    def stop_keeping_open(self) -> None:
        with self._keeping:
            if (stack := self._kept) is not None:
                self._kept = None
                atexit.unregister(self.stop_keeping_open)
                run_without_loop(stack.aclose())

    async def run(self, query: str, params: Params = None) -> Rows:
        """Run a named query on a pooled connection."""
        sql = self.sql[query]
        return await self.use(lambda session: run_read_committed(session, sql, params))

    async def use[T](
        self, action: Callable[[OwnSession], Awaitable[T]], *, briefly: bool = True
    ) -> T:
        """Await `action` on a pooled connection; on another, if the server closed it as idle."""
        while True:
            async with self.borrow(briefly=briefly) as session:
                try:
                    return await action(session)
                except psycopg.OperationalError as error:
                    if not was_closed_as_idle(session, error):
                        raise

    def borrow(self, *, briefly: bool = True) -> Checkout:
        self._ask_guards()
        if (pool := self._pool) is not None:
            return pool.borrow(briefly=briefly)
        if self._has_shut_down:
            raise UsageError(
                "the app has shut down, so it is not connected; if a task or resource crashed, "
                "the log says which. To outlast a run, use `async with app.connect()`"
            )
        raise UsageError(
            "the app is not connected: do this inside `async with app.connect()` or `app.running()`"
        )

    async def open_session(self, *, listening: bool = False) -> OwnSession:
        """A connection outside the pool, which the caller closes."""
        conninfo = (listening and self._listen_conninfo) or self._conninfo
        session = await open_session(conninfo, current_loop())
        is_due = monotonic() - self._ids_checked_at > _ID_CHECK_SECONDS
        if self._schema_seen and is_due and not listening:
            with ExitStack() as on_failure:
                on_failure.callback(close_session, session)
                with suppress(psycopg.Error):  # its first real statement will say what is wrong
                    await self._mend_ids(session)
                on_failure.pop_all()
        return session

    async def check_schema_once(self, session: Session) -> None:
        """For a caller's connection, whose transaction a missing function would abort."""
        if not self._schema_seen:
            await check_schema(session, self.sql)
            await self._mend_ids(session)
            self._schema_seen = True

    def _ask_guards(self) -> None:
        for guard in tuple(guards):
            guard(self)

    async def _mend_ids(self, session: Session, *, thoroughly: bool = False) -> None:
        """A cutover to a logical replica leaves the sequence behind, and always reconnects."""
        self._ids_checked_at = monotonic()
        query = self.sql["mend_ids_thoroughly" if thoroughly else "mend_ids"]
        if (await session.execute(query))[0][0]:
            logger.warning(
                "the sequence of job ids had fallen behind the stored jobs, as after a "
                "logical-replication cutover, and has been moved past them"
            )

    def _join(self) -> None:
        with self._lock:
            self._users += 1
            if self._pool is None:
                settings = self._settings
                self._pool = Pool(self.open_session, settings.pool_size, settings.pool_timeout)

    def _leave(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0 and self._pool is not None:
                self._pool.close()
                self._pool = None
                self._has_shut_down = inside_work.get()  # only a run closes it from there

    def _after_fork(self) -> None:
        """Another thread may have held these at the time."""
        self._lock, self._keeping = threading.Lock(), threading.Lock()


_databases: weakref.WeakSet[Database] = weakref.WeakSet()


def _after_fork() -> None:
    for database in _databases:
        database._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
