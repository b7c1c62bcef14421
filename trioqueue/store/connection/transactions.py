"""The transactions that the program has open, and the connection that each call should use."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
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
    was_closed_as_idle,
)

Connection = psycopg.AsyncConnection[TupleRow]


@attrs.define(eq=False)
class OpenTransaction:
    """An `app.transaction()` block, or a framework's, that the calling code is inside."""

    # None once it has ended: a task that was started inside may outlive it.
    database: Database | None
    conn: object
    session: Session
    task: object = attrs.Factory(current_task)
    place: tuple[int, Loop] = attrs.Factory(lambda: (threading.get_ident(), current_loop()))

    @property
    def is_within_reach(self) -> bool:
        """Whether the calling code can use its connection, as a child task can but no thread."""
        return self.place == (threading.get_ident(), current_loop())

    async def backend_pid(self) -> int | None:
        """None if that cannot be told, or if it has failed, and so holds no locks."""
        if isinstance(self.session, OwnSession) and self.session.traits.is_direct:
            return (
                None if self.session.connection.closed else self.session.connection.info.backend_pid
            )
        if self.database is not None and self.is_within_reach:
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
    outer, has_begun = _open.get(), False
    while not has_begun:
        async with database.borrow(briefly=False) as session:
            assert isinstance(session, AsyncSession)
            try:
                async with session.connection.transaction():
                    has_begun, this = True, OpenTransaction(database, session.connection, session)
                    _open.set((this, *outer))
                    try:
                        yield session.connection
                    finally:
                        this.database = None
                        _open.set(outer)
                    check_can_commit(session.connection)
            except psycopg.OperationalError as error:
                if has_begun or not was_closed_as_idle(session, error):
                    raise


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
