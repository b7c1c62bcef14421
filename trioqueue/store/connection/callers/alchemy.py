"""Sessions over SQLAlchemy's connections and sessions, blocking and async."""

from collections.abc import Awaitable, Callable
from typing import Any

from trioqueue.model.errors import UsageError
from trioqueue.store.connection.callers.base import (
    SavepointSession,
    check_is_postgresql,
    with_dollars,
)
from trioqueue.store.connection.callers.drivers import commits_each_statement
from trioqueue.store.connection.sessions import Params, Rows


class _Session(SavepointSession):
    """A session over any of SQLAlchemy's connections and sessions."""

    def __init__(self, call: Callable[..., Awaitable[Any]]) -> None:
        """`call(function, *args)` gives `function` a blocking SQLAlchemy connection first."""
        self._call = call

    async def execute(self, sql: str, params: Params = None) -> Rows:
        rows: Rows = await self._call(_execute, sql, params)
        return rows

    async def commits_each_statement(self) -> bool:
        return bool(await self._call(_commits_each_statement))


def _execute(connection: Any, sql: str, params: Params) -> Rows:
    dialect = connection.dialect
    check_is_postgresql(dialect.name)
    if params is None:
        result = connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
    else:
        sql = with_dollars(sql) if dialect.paramstyle == "numeric_dollar" else sql
        # In a list, or a first parameter that is itself a list would mean many executions.
        result = connection.exec_driver_sql(sql, [tuple(params)])
    return [tuple(row) for row in result.fetchall()] if result.returns_rows else []


def _commits_each_statement(connection: Any) -> bool:
    check_is_postgresql(connection.dialect.name)
    pooled = connection.connection
    if connection.dialect.driver == "asyncpg":
        return pooled.autocommit and not pooled.driver_connection.is_in_transaction()
    return commits_each_statement(pooled.driver_connection)


def _connection_of(session: Any) -> Any:
    from sqlalchemy.exc import UnboundExecutionError

    try:
        return session.connection()
    except UnboundExecutionError:
        raise UsageError(
            "conn is a session with no single engine; pass its connection to the jobs' database: "
            "session.connection(bind_arguments={'bind': engine})"
        ) from None


def from_connection(connection: Any) -> _Session:
    async def call(function: Callable[..., Any], *args: object) -> Any:
        return function(connection, *args)

    return _Session(call)


def from_session(session: Any) -> _Session:
    return from_connection(_connection_of(session))


def from_async_connection(connection: Any) -> _Session:
    return _Session(connection.run_sync)


def from_async_session(session: Any) -> _Session:
    unscoped = session() if callable(session) else session

    def call(function: Callable[..., Any], *args: object) -> Any:
        return unscoped.run_sync(lambda blocking: function(_connection_of(blocking), *args))

    return _Session(call)
