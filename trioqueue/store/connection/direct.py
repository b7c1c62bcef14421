"""Sends a frequent statement through psycopg's libpq layer, where the connection allows.

A cursor adapts and parses for any types, which is a third of such a statement's time in Python.
"""

import functools
import hashlib
import re
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import generators
from psycopg.abc import PQGen
from psycopg.adapt import Transformer
from psycopg.errors import InvalidSqlStatementName, error_from_result
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult

from trioqueue.store.connection.callers.base import with_dollars
from trioqueue.store.connection.sessions import AsyncSession, OwnSession, Rows, Session


class TextParams(list[str | None]):
    """Parameters that are already text, which marks their statement as one to send this way."""


class Reply:
    """What became of a statement, for those who rely on it when its own caller is cancelled."""

    def __init__(self) -> None:
        self.was_sent = False
        self.value: bytes | None = None
        self.error: psycopg.Error | None = None


async def call(session: Session, sql: str, *params: str | None, reply: Reply | None = None) -> Any:
    """The one text value that the statement gives, as `str` or `bytes`."""
    if not isinstance(session, OwnSession) or not _needs_no_cursor(session):
        if reply is not None:
            reply.was_sent = True
        return (await session.execute(sql, params))[0][0]
    exchange = _exchange(session, sql, params, Format.TEXT)
    if reply is not None:
        exchange = _noted(exchange, reply)
    if not isinstance(session, AsyncSession):
        with session.connection.lock:
            return session.connection.wait(exchange).get_value(0, 0)
    async with session.connection.lock:
        return (await session.connection.wait(exchange)).get_value(0, 0)


async def rows(session: AsyncSession, sql: str, params: TextParams) -> Rows:
    """On a connection of the engine's own, which one task uses at a time."""
    result = await session.connection.wait(_exchange(session, sql, params, Format.BINARY))
    loader = session.traits.loaders.get(sql)
    if is_new := loader is None:
        loader = session.traits.loaders[sql] = Transformer(session.connection.adapters)
    loader.set_pgresult(result, set_loaders=is_new, format=Format.BINARY)
    try:
        return loader.load_rows(0, result.ntuples, tuple)
    finally:
        result.clear()


def _noted(exchange: PQGen[PGresult], reply: Reply) -> PQGen[PGresult]:
    """A connection that is cancelled still reads the server's answer, but then drops it."""
    reply.was_sent = True
    try:
        result = yield from exchange
    except psycopg.Error as error:
        reply.error = error
        raise
    reply.value = result.get_value(0, 0)
    return result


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
    """Its name, which holds that of the function that it calls, and its text."""
    text, function = with_dollars(sql).encode(), re.findall(r"(\w+)\(", sql)[0]
    return f"trioqueue_{hashlib.sha256(text).hexdigest()[:16]}_{function}"[:63].encode(), text


def _exchange(
    session: OwnSession, sql: str, params: Sequence[str | None], format: Format
) -> PQGen[PGresult]:
    pgconn, traits, (name, text) = session.connection.pgconn, session.traits, _statement(sql)
    values = [None if param is None else param.encode() for param in params]
    # Only outside a transaction, which a statement that had been deallocated would abort.
    if traits.is_direct and pgconn.transaction_status == TransactionStatus.IDLE:
        try:
            if name not in traits.prepared:
                traits.prepared.add(name)
                pgconn.send_prepare(name, text)
                yield from _result(pgconn)
            pgconn.send_query_prepared(name, values, result_format=format)
            return (yield from _result(pgconn))
        except InvalidSqlStatementName:
            traits.prepared.discard(name)
    pgconn.send_query_params(text, values, result_format=format)
    return (yield from _result(pgconn))


def _result(pgconn: PGconn) -> PQGen[PGresult]:
    results: list[PGresult] = yield from generators.execute(pgconn)
    # An error may follow the row, if it is the commit that fails.
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            raise error_from_result(result)
    return results[0]
