"""Sessions over the connections of psycopg2, asyncpg and Django."""

import importlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from psycopg.pq import TransactionStatus

from trioqueue.store.connection.callers.base import (
    SavepointSession,
    check_is_postgresql,
    with_dollars,
)
from trioqueue.store.connection.sessions import Params, Rows


def commits_each_statement(driver_connection: Any) -> bool:
    """For a connection of psycopg or psycopg2."""
    idle = driver_connection.info.transaction_status == TransactionStatus.IDLE
    return bool(idle and driver_connection.autocommit)


def _rows(cursor: Any) -> Rows:
    return [] if cursor.description is None else list(cursor.fetchall())


class Psycopg2Session(SavepointSession):
    """A session over a psycopg2 connection."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def execute(self, sql: str, params: Params = None) -> Rows:
        # Named, because the caller's own factory may make dicts.
        plain = importlib.import_module("psycopg2.extensions").cursor
        with self._connection.cursor(cursor_factory=plain) as cursor:
            cursor.execute(sql, params)
            return _rows(cursor)

    async def commits_each_statement(self) -> bool:
        return commits_each_statement(self._connection)


class AsyncpgSession(SavepointSession):
    """A session over an asyncpg connection, or a pool's proxy for one."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def execute(self, sql: str, params: Params = None) -> Rows:
        records = await self._connection.fetch(
            sql if params is None else with_dollars(sql), *params or ()
        )
        return [tuple(record.values()) for record in records]

    async def commits_each_statement(self) -> bool:
        return not self._connection.is_in_transaction()


class DjangoSession:
    """A session over Django's connection, whose savepoints are Django's own `atomic()`."""

    def __init__(self, connection: Any) -> None:
        check_is_postgresql(connection.vendor)
        self._connection = connection

    async def execute(self, sql: str, params: Params = None) -> Rows:
        with self._connection.cursor() as wrapper:
            wrapper.execute(sql, params)
            return _rows(wrapper.cursor)

    @asynccontextmanager
    async def atomic(self) -> AsyncIterator[None]:
        from django.db import transaction

        with transaction.atomic(using=self._connection.alias):
            yield
            if self._connection.connection.info.transaction_status == TransactionStatus.INERROR:
                await self.execute("select")  # raises, where COMMIT would roll back in silence
