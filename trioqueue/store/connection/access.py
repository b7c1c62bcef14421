"""How one call of the program's reaches the database: in its transaction, or by the pool."""

import weakref
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from psycopg.sql import quote

from trioqueue.bridge.loops import sleep
from trioqueue.bridge.permits import Permits
from trioqueue.model.errors import UsageError
from trioqueue.store.connection.callers import adapt
from trioqueue.store.connection.database import Database
from trioqueue.store.connection.deadlocks import refusing_self_deadlock
from trioqueue.store.connection.sessions import (
    AsyncSession,
    OwnSession,
    Params,
    Rows,
    Session,
    own_transaction,
    run_read_committed,
)
from trioqueue.store.connection.transactions import conn_to_join, is_streaming, open_transactions
from trioqueue.store.sql import Sql

# Tasks may share a psycopg connection, but their savepoints must not overlap.
_turns: weakref.WeakKeyDictionary[object, Permits] = weakref.WeakKeyDictionary()


class InSession:
    """Runs queries on one session, in whatever transaction that has open."""

    def __init__(self, session: Session, sql: Sql) -> None:
        self.sql = sql
        self._session = session

    async def run(self, query: str, params: Params = None) -> Rows:
        return await _execute(self.sql[query], params, True, self._session)


class Access:
    """Runs queries on the caller's `conn`, or else each in a transaction of its own.

    `locks` says that they may wait for rows. Then a failure leaves the caller's transaction usable,
    and a wait for another of the caller's own transactions raises `UsageError`.
    """

    def __init__(self, database: Database, conn: object, *, locks: bool = False) -> None:
        conn = conn_to_join(database, conn)
        self.sql = database.sql
        self.is_joined = conn is not None
        self._conn = conn
        self._database = database
        self._session = None if conn is None else adapt(conn)
        self._locks = locks
        blocks = open_transactions(database) if locks else []
        self._others = [block for block in blocks if block.conn is not conn]

    async def run(self, query: str, params: Params = None) -> Rows:
        execute = partial(_execute, self.sql[query], params, self.is_joined)
        if not (self._locks and isinstance(self._session, AsyncSession)):
            return await self.use(execute, undoes=self._locks)
        turn = _turns.setdefault(self._session.connection, Permits(1))
        await _check_not_streaming(self._conn)
        await turn.take()
        try:
            return await self.use(execute, undoes=True)
        finally:
            turn.give()

    async def use[T](
        self, action: Callable[[Session], Awaitable[T]], *, undoes: bool, briefly: bool = True
    ) -> T:
        """Await `action` on its connection. `undoes` puts it in a savepoint, if that is joined."""
        if (session := self._session) is None:
            return await self._database.use(partial(self._use_pooled, action), briefly=briefly)
        await _check_not_streaming(self._conn)
        await self._database.check_schema_once(session)
        if not (undoes or self._others):
            return await action(session)
        async with session.atomic(), refusing_self_deadlock(self._database, session, self._others):
            return await action(session)

    async def _use_pooled[T](
        self, action: Callable[[Session], Awaitable[T]], session: OwnSession
    ) -> T:
        if not self._others and (session.traits.is_read_committed or not self._locks):
            return await action(session)
        async with (
            own_transaction(session),
            refusing_self_deadlock(self._database, session, self._others),
        ):
            return await action(session)


async def _check_not_streaming(conn: object) -> None:
    for _ in range(20):  # a stream that was left by `break` is closed a moment later
        if not is_streaming(conn):
            return
        await sleep(0.05)
    raise UsageError(
        "this call would wait for ever for its transaction's connection, which is inside a "
        "stream() or copy(); make it after that has ended, or pass conn=None"
    )


def _execute(sql: str, params: Params, is_joined: bool, session: Session) -> Awaitable[Rows]:
    if not isinstance(session, OwnSession):
        return session.execute(_with_literals(sql, params))
    return session.execute(sql, params) if is_joined else run_read_committed(session, sql, params)


def _with_literals(sql: str, params: Params) -> str:
    """Each driver names and converts parameters in its own way, so psycopg quotes them for all."""
    if isinstance(params, Mapping):
        return sql % {name: quote(value) for name, value in params.items()}
    return sql if params is None else sql % tuple(map(quote, params))
