"""One async interface over every kind of connection, so that each query is written once.

A blocking session never suspends, so `run_without_loop` can drive whatever awaits it.
"""

import math
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    aclosing,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from functools import partial
from time import monotonic
from typing import Any, Protocol

import attrs
import psycopg
from psycopg.errors import Diagnostic, IdleSessionTimeout, error_from_result
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from trioqueue.bridge.loops import Loop
from trioqueue.bridge.processes.forks import close_in_forks
from trioqueue.model.errors import DatabaseUnavailable
from trioqueue.store.connection.trio_connection import TrioConnection

Params = Sequence[Any] | Mapping[str, Any] | None
Rows = list[tuple[Any, ...]]

# Classes of SQLSTATE that time mends: a connection, a standby, a deadlock, resources, a lock, a
# shutdown, I/O.
_TRANSIENT_CLASSES = ("08", "25", "40", "53", "55", "57", "58")


class Session(Protocol):
    """A connection, whoever's it is. Placeholders are `%s`."""

    async def execute(self, sql: str, params: Params = None) -> Rows: ...

    def atomic(self) -> AbstractAsyncContextManager[object]:
        """Undoes the block if it raises, and leaves a surrounding transaction usable."""


@attrs.frozen
class Traits:
    """What is known of a connection that trioqueue opened."""

    # The schema's functions rely on a fresh snapshot for each of their statements.
    is_read_committed: bool = False
    # Whether no pooler stands in between, so that what a session holds outlives a transaction.
    is_direct: bool = False
    # After how many idle seconds the server closes it.
    idle_timeout: float = math.inf
    prepared: set[bytes] = attrs.Factory(set)
    # By statement, what reads its rows.
    loaders: dict[str, Any] = attrs.Factory(dict)


_UNKNOWN = Traits()


class AsyncSession:
    """A session over psycopg's async connection, under trio or asyncio."""

    def __init__(self, connection: psycopg.AsyncConnection[Any]) -> None:
        self.connection = connection
        self.traits = _UNKNOWN
        self.idle_since: float | None = None
        # The SQLSTATE of an error that the server sent while no statement was running.
        self.farewell: str | None = None

    async def execute(self, sql: str, params: Params = None, *, binary: bool = False) -> Rows:
        # A cursor of our own, because the caller's factories may be anything.
        cursor = psycopg.AsyncCursor(self.connection, row_factory=tuple_row)
        await cursor.execute(sql.encode(), params, prepare=False, binary=binary)
        if self.connection.pgconn.pipeline_status:
            async with self.connection.pipeline():
                pass  # leaving it brings the answer in
        return [] if cursor.rownumber is None else await cursor.fetchall()

    @asynccontextmanager
    async def atomic(self) -> AsyncIterator[None]:
        if _begins_lazily(self.connection):
            await self.execute("")
        with hang_up_as_outage(self.connection):
            async with self.connection.transaction():
                yield
                check_can_commit(self.connection)

    async def notifications(self, timeout: float) -> list[str]:
        """The payloads that have arrived, as soon as there are any."""
        async with aclosing(self.connection.notifies(timeout=timeout, stop_after=1)) as notices:
            return [notice.payload async for notice in notices]


class BlockingSession:
    """A session over psycopg's blocking connection."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection
        self.traits = _UNKNOWN
        self.idle_since: float | None = None
        # The SQLSTATE of an error that the server sent while no statement was running.
        self.farewell: str | None = None

    async def execute(self, sql: str, params: Params = None, *, binary: bool = False) -> Rows:
        cursor = psycopg.Cursor(self.connection, row_factory=tuple_row)
        cursor.execute(sql.encode(), params, prepare=False, binary=binary)
        if self.connection.pgconn.pipeline_status:
            with self.connection.pipeline():
                pass  # leaving it brings the answer in
        return [] if cursor.rownumber is None else cursor.fetchall()

    @asynccontextmanager
    async def atomic(self) -> AsyncIterator[None]:
        if _begins_lazily(self.connection):
            await self.execute("")
        with hang_up_as_outage(self.connection), self.connection.transaction():
            yield
            check_can_commit(self.connection)

    async def notifications(self, timeout: float) -> list[str]:
        return [
            notice.payload for notice in self.connection.notifies(timeout=timeout, stop_after=1)
        ]


OwnSession = AsyncSession | BlockingSession


def _begins_lazily(connection: psycopg.BaseConnection[Any]) -> bool:
    """Whether `transaction()` would commit a transaction that is the caller's to commit."""
    idle = connection.pgconn.transaction_status == TransactionStatus.IDLE
    return idle and not connection.autocommit


@contextmanager
def hang_up_as_outage(connection: psycopg.BaseConnection[Any]) -> Iterator[None]:
    """A pooler adds its own error to a server's last. psycopg expects one for BEGIN or COMMIT."""
    try:
        yield
    except psycopg.InternalError as error:
        if error.sqlstate is None and connection.closed:
            raise psycopg.OperationalError("the connection was lost") from error
        raise


def check_can_commit(connection: psycopg.BaseConnection[Any]) -> None:
    """Left to itself, psycopg leaves such a block in silence, as if it had committed."""
    if connection.closed:
        raise psycopg.OperationalError("the connection was lost, so nothing was committed")
    if connection.pgconn.transaction_status == TransactionStatus.INERROR:
        raise psycopg.errors.InFailedSqlTransaction(
            "a statement in this transaction failed, so nothing was committed; put statements "
            "that may fail in a nested conn.transaction()"
        )


async def open_session(conninfo: str, loop: Loop) -> OwnSession:
    """A new connection, in autocommit, on which psycopg prepares nothing."""
    session: OwnSession
    try:
        if loop is Loop.NONE:
            session = BlockingSession(psycopg.connect(conninfo, autocommit=True))
        else:
            connect = TrioConnection.open if loop is Loop.TRIO else psycopg.AsyncConnection.connect
            session = AsyncSession(await connect(conninfo))
        with ExitStack() as on_failure:
            on_failure.callback(close_session, session)
            await _set_up(session)
            on_failure.pop_all()
    except psycopg.Error as error:
        reason = " ".join(str(error).split())
        raise DatabaseUnavailable(f"cannot connect to the database: {reason}") from None
    return session


async def _set_up(session: OwnSession) -> None:
    close_in_forks(session.connection)
    if isinstance(session, AsyncSession):
        await session.connection.set_autocommit(True)
    session.connection.prepare_threshold = None
    session.connection.add_notice_handler(partial(_note_farewell, weakref.proxy(session)))
    [(isolation, pid, keepalives_idle, idle_timeout)] = await session.execute(
        "select current_setting('default_transaction_isolation'), pg_backend_pid(), "
        "current_setting('tcp_keepalives_idle'), "
        "date_part('epoch', current_setting('idle_session_timeout', true)::interval)"
    )
    # A pooler makes up the process id that it announces.
    session.traits = Traits(
        isolation == "read committed",
        pid == session.connection.info.backend_pid,
        idle_timeout or math.inf,
    )
    # It reads 0 on a Unix socket.
    if session.traits.is_direct and keepalives_idle != "0":
        await _share_keepalives(session)


def _note_farewell(session: OwnSession, notice: Diagnostic) -> None:
    if notice.severity_nonlocalized == "FATAL":
        session.farewell = notice.sqlstate


async def _share_keepalives(session: OwnSession) -> None:
    """Left to itself, the server keeps the locks of a vanished machine for two hours."""
    ours = session.connection.info.get_parameters()
    if ours.get("keepalives") != "0":
        await session.execute(
            "select set_config('tcp_keepalives_idle', %s, false), "
            "set_config('tcp_keepalives_interval', %s, false), "
            "set_config('tcp_keepalives_count', %s, false)",
            [ours.get(f"keepalives_{name}") for name in ("idle", "interval", "count")],
        )


@asynccontextmanager
async def own_transaction(session: Session) -> AsyncIterator[None]:
    """READ COMMITTED. A process that freezes inside it does not keep its locks."""
    async with session.atomic():
        await session.execute(
            "set transaction isolation level read committed; "
            "set local idle_in_transaction_session_timeout = '10s'"
        )
        yield


async def run_read_committed(session: OwnSession, sql: str, params: Params) -> Rows:
    if session.traits.is_read_committed:
        return await session.execute(sql, params, binary=True)
    async with own_transaction(session):
        return await session.execute(sql, params, binary=True)


def is_permanent(error: BaseException | None) -> bool:
    """Whether the server refused a statement for a reason that waiting will not mend."""
    sqlstate = getattr(error, "sqlstate", None)
    return sqlstate is not None and sqlstate[:2] not in _TRANSIENT_CLASSES


def is_alive(session: OwnSession) -> bool:
    """Whether the server has not hung up, as far as can be told without waiting."""
    try:
        session.connection.pgconn.consume_input()  # its last words, if any
        session.connection.pgconn.consume_input()
    except psycopg.OperationalError:
        return False
    return True


def is_about_to_be_closed(session: OwnSession) -> bool:
    """Whether a statement that is sent now might cross with the server's closing it as idle."""
    since = session.idle_since
    return since is not None and monotonic() - since > session.traits.idle_timeout * 0.8


def was_closed_as_idle(session: OwnSession, error: psycopg.Error) -> bool:
    """Whether the server says so, which means that it never ran the statement that failed.

    False for a connection that is new: the next would fare no better.
    """
    if not session.connection.closed or session.idle_since is None:
        return False
    sqlstate = error.sqlstate or session.farewell
    # If the end of the stream came with the server's last words, they are still unread.
    with suppress(psycopg.Error):
        if sqlstate is None and (last_words := session.connection.pgconn.get_result()):
            sqlstate = error_from_result(last_words).sqlstate
    return sqlstate == IdleSessionTimeout.sqlstate


def close_session(session: OwnSession) -> None:
    """Does not wait, and works from any thread, given that nobody is using the connection."""
    session.connection.pgconn.finish()
