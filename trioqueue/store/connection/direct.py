"""Sends a producer's statement through psycopg's libpq layer, where the connection allows.

A cursor adapts and parses for any types. For text in and text out, that is a third of an insert's
time in Python.
"""

import functools
import hashlib

from psycopg import generators
from psycopg.abc import PQGen
from psycopg.errors import InvalidSqlStatementName, error_from_result
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult

from trioqueue.store.connection.callers.base import with_dollars
from trioqueue.store.connection.sessions import AsyncSession, OwnSession, Session


async def call(session: Session, sql: str, *params: str) -> str | bytes:
    """The one text value that the statement gives."""
    if not isinstance(session, OwnSession) or not _needs_no_cursor(session):
        value: str = (await session.execute(sql, params))[0][0]
        return value
    exchange = _exchange(session, sql, [param.encode() for param in params])
    if isinstance(session, AsyncSession):
        async with session.connection.lock:
            result = await session.connection.wait(exchange)
    else:
        with session.connection.lock:
            result = session.connection.wait(exchange)
    return result.get_value(0, 0) or b""


def _needs_no_cursor(session: OwnSession) -> bool:
    """A cursor would also begin the transaction, join a pipeline, or change the encoding."""
    pgconn = session.connection.pgconn
    status = pgconn.transaction_status
    is_autocommit = status == TransactionStatus.IDLE and session.connection.autocommit
    return (
        (is_autocommit or status == TransactionStatus.INTRANS)
        and not pgconn.pipeline_status
        and pgconn.parameter_status(b"client_encoding") == b"UTF8"
    )


@functools.lru_cache(maxsize=64)
def _statement(sql: str) -> tuple[bytes, bytes]:
    """Its name and its text."""
    text = with_dollars(sql).encode()
    return b"trioqueue_" + hashlib.sha256(text).hexdigest()[:16].encode(), text


def _exchange(session: OwnSession, sql: str, params: list[bytes]) -> PQGen[PGresult]:
    pgconn, traits, (name, text) = session.connection.pgconn, session.traits, _statement(sql)
    # Only outside a transaction, which a statement that had been deallocated would abort.
    if traits.is_direct and pgconn.transaction_status == TransactionStatus.IDLE:
        try:
            if name not in traits.prepared:
                traits.prepared.add(name)
                pgconn.send_prepare(name, text)
                yield from _result(pgconn)
            pgconn.send_query_prepared(name, params)
            return (yield from _result(pgconn))
        except InvalidSqlStatementName:
            traits.prepared.discard(name)
    pgconn.send_query_params(text, params)
    return (yield from _result(pgconn))


def _result(pgconn: PGconn) -> PQGen[PGresult]:
    results: list[PGresult] = yield from generators.execute(pgconn)
    # An error may follow the row, if it is the commit that fails.
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            raise error_from_result(result)
    return results[0]
