"""The transactions that the program has open, and the connection that each call should use."""

import threading
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import ContextVar

import attrs
import psycopg
from psycopg.rows import TupleRow

from trioqueue.bridge.loops import Loop, current_loop, current_task
from trioqueue.model.errors import UsageError
from trioqueue.model.omitted import OMITTED
from trioqueue.store.connection.callers import adapt
from trioqueue.store.connection.database import Database
from trioqueue.store.connection.sessions import (
    AsyncSession,
    OwnSession,
    Session,
    check_can_commit,
    hang_up_as_outage,
    was_closed_as_idle,
)

Connection = psycopg.AsyncConnection[TupleRow]


class _TrackedLock:
    """Wraps the lock of a psycopg connection, to know which task holds it."""

    def __init__(self, lock: AbstractAsyncContextManager[object]) -> None:
        self.holder: object = None
        self._lock = lock

    def __getattr__(self, name: str) -> object:
        return getattr(self._lock, name)

    async def __aenter__(self) -> None:
        await self._lock.__aenter__()
        self.holder = current_task()

    async def __aexit__(self, *_: object) -> None:
        self.holder = None
        await self._lock.__aexit__(None, None, None)


def is_streaming(conn: object) -> bool:
    """Whether the calling task is inside a `stream()` or `copy()` of an `app.transaction()`.

    Another statement on that connection would wait for ever.
    """
    lock = conn.lock if isinstance(conn, psycopg.AsyncConnection) else None
    return isinstance(lock, _TrackedLock) and lock.holder is current_task()


@attrs.define(eq=False)
class OpenTransaction:
    """An `app.transaction()` block, or a framework's, that the calling code is inside."""

    # None once it has ended: a task that was started inside may outlive it.
    database: Database | None
    conn: object
    session: Session
    task: object = attrs.Factory(current_task)
    place: tuple[int, Loop] = attrs.Factory(lambda: (threading.get_ident(), current_loop()))
    # Known only of an `app.transaction()`.
    has_rolled_back: bool = False

    @property
    def is_within_reach(self) -> bool:
        """Whether the calling code can use its connection, as a child task can but no thread."""
        return self.place == (threading.get_ident(), current_loop())

    @property
    def can_be_asked(self) -> bool:
        """Whether the calling code can run a statement in it now."""
        return self.database is not None and self.is_within_reach and not is_streaming(self.conn)

    async def backend_pid(self) -> int | None:
        """None if that cannot be told, or if it has failed, and so holds no locks."""
        if isinstance(self.session, OwnSession) and self.session.traits.is_direct:
            return (
                None if self.session.connection.closed else self.session.connection.info.backend_pid
            )
        if self.database is not None and self.can_be_asked:
            with suppress(Exception):  # each driver has its own
                return int((await self.session.execute(self.database.sql["backend_pid"]))[0][0])
        return None


_open: ContextVar[tuple[OpenTransaction, ...]] = ContextVar("trioqueue.transactions", default=())


@asynccontextmanager
async def connection(database: Database) -> AsyncIterator[Connection]:
    async with database.borrow(briefly=False) as session:
        assert isinstance(session, AsyncSession)
        yield session.connection


@asynccontextmanager
async def transaction(database: Database) -> AsyncIterator[Connection]:
    outer, this = _open.get(), None
    while this is None:
        async with database.borrow(briefly=False) as session:
            assert isinstance(session, AsyncSession)
            conn = session.connection
            if not isinstance(conn.lock, _TrackedLock):
                conn.lock = _TrackedLock(conn.lock)  # type: ignore[assignment]
            try:
                with hang_up_as_outage(conn):
                    async with conn.transaction():
                        this = OpenTransaction(database, conn, session)
                        _open.set((this, *outer))
                        try:
                            yield conn
                            check_can_commit(conn)
                        except BaseException:
                            this.has_rolled_back = True  # for `psycopg.Rollback`, which stops here
                            raise
                        finally:
                            this.database = None
                            _open.set(outer)
            except psycopg.Error as error:
                if this is not None:
                    this.has_rolled_back = True  # perhaps at the commit
                    raise
                if not was_closed_as_idle(session, error):
                    raise


def enclosing_transactions() -> list[OpenTransaction]:
    """The `app.transaction()` blocks, of any app, that the caller is inside."""
    return [block for block in _open.get() if block.database is not None]


def open_transactions(database: Database) -> list[OpenTransaction]:
    """Those that the caller is inside, innermost first, whichever task began them."""
    found = [block for block in _open.get() if block.database is database]
    if (conn := database.framework_transaction()) is not None:
        found.insert(0, OpenTransaction(database, conn, adapt(conn)))
    return found


def conn_to_join(database: Database, conn: object) -> object:
    """For all but inserts: left out, `conn` is that of the task's own transaction, if any."""
    if conn is not OMITTED:
        return conn
    task = current_task()
    return next((block.conn for block in open_transactions(database) if block.task == task), None)


def conn_for_insert(database: Database, conn: object) -> object:
    """An insert never guesses: inside `app.transaction()` it must say what it commits with."""
    if conn is not OMITTED:
        return conn
    for block in _open.get():
        if block.database is database:
            raise UsageError(
                "inside app.transaction(), pass conn=conn to commit with that transaction, or "
                "conn=None to commit at once, whatever becomes of it"
            )
    return None
