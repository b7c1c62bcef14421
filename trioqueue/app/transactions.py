"""Lends the pool's connections to the program, and knows when it is inside a transaction."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

import psycopg
from psycopg.rows import TupleRow

from trioqueue.model.errors import UsageError
from trioqueue.model.kinds import OMITTED
from trioqueue.store.database import Database
from trioqueue.store.sessions import AsyncSession, check_can_commit, was_closed_as_idle

Connection = psycopg.AsyncConnection[TupleRow]

# A set for each block, emptied when it ends: a task that was started inside may outlive it.
_open: ContextVar[tuple[set[Database], ...]] = ContextVar("trioqueue.transactions", default=())


@asynccontextmanager
async def connection(database: Database) -> AsyncIterator[Connection]:
    async with database.borrow() as session:
        assert isinstance(session, AsyncSession)
        yield session.connection


@asynccontextmanager
async def transaction(database: Database) -> AsyncIterator[Connection]:
    outer, this = _open.get(), {database}
    has_begun = False
    while not has_begun:
        async with database.borrow() as session:
            assert isinstance(session, AsyncSession)
            try:
                async with session.connection.transaction():
                    has_begun = True
                    _open.set((*outer, this))
                    try:
                        yield session.connection
                    finally:
                        this.clear()
                        _open.set(outer)
                    check_can_commit(session.connection)
            except psycopg.OperationalError as error:
                if has_begun or not was_closed_as_idle(session, error):
                    raise


def resolve_conn(database: Database, conn: object) -> object:
    if conn is not OMITTED:
        return conn
    for block in _open.get():
        if database in block:
            raise UsageError(
                "inside app.transaction(), pass conn=conn to commit with that transaction, or "
                "conn=None to commit at once, whatever becomes of it"
            )
    return None
