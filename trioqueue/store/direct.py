"""Sends a producer's statement through psycopg's libpq layer, where the connection allows.

A cursor adapts and parses for any types. For text in and text out, that is a third of an insert's
time in Python.
"""

from psycopg import generators
from psycopg.abc import PQGen
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult

from trioqueue.store.callers.base import with_dollars
from trioqueue.store.sessions import AsyncSession, OwnSession, Session


async def call(session: Session, sql: str, *params: str) -> str | bytes:
    """The one text value that the statement gives."""
    if not isinstance(session, OwnSession) or not _needs_no_cursor(session):
        value: str = (await session.execute(sql, params))[0][0]
        return value
    request = session.connection.pgconn, with_dollars(sql).encode(), [p.encode() for p in params]
    if isinstance(session, AsyncSession):
        async with session.connection.lock:
            results = await session.connection.wait(_exchange(*request))
    else:
        with session.connection.lock:
            results = session.connection.wait(_exchange(*request))
    # An error may follow the row, if it is the commit that fails.
    for result in results:
        if result.status != ExecStatus.TUPLES_OK:
            raise error_from_result(result)
    return results[0].get_value(0, 0) or b""


def _needs_no_cursor(session: OwnSession) -> bool:
    """A cursor would also begin the transaction, join a pipeline, or change the encoding."""
    pgconn = session.connection.pgconn
    status = pgconn.transaction_status
    return (
        (
            status == TransactionStatus.INTRANS
            or (status == TransactionStatus.IDLE and session.connection.autocommit)
        )
        and not pgconn.pipeline_status
        and pgconn.parameter_status(b"client_encoding") == b"UTF8"
    )


def _exchange(pgconn: PGconn, sql: bytes, params: list[bytes]) -> PQGen[list[PGresult]]:
    pgconn.send_query_params(sql, params)
    results: list[PGresult] = yield from generators.execute(pgconn)
    return results
