"""What the typed functions share: where to send a query, and how to convert its values."""

import functools
from collections.abc import Iterable
from typing import Any, Protocol

import msgspec

from trioqueue.model.codec import to_json
from trioqueue.model.states import State
from trioqueue.store.connection.sessions import Params, Rows
from trioqueue.store.sql import Sql


class Queryable(Protocol):
    """A pool, a connection of the engine's, or a caller's transaction."""

    @property
    def sql(self) -> Sql: ...

    async def run(self, query: str, params: Params = None) -> Rows: ...


async def fetch[T](db: Queryable, row: type[T], query: str, params: Params = None) -> list[T]:
    """The query's rows, matched to the fields of `row` by name.

    They travel as JSON, because each driver has its own idea of a time, an array or a JSON value.
    """
    return await fetch_json(db, row, db.sql.as_json(query), params)


async def fetch_json[T](db: Queryable, row: type[T], query: str, params: Params) -> list[T]:
    """The same, for a query that gives each row as JSON itself."""
    decode = _decoder(row).decode  # type: ignore[arg-type]
    return [decode(text) for (text,) in await db.run(query, params)]


async def column(db: Queryable, query: str, params: Params = None) -> list[Any]:
    """For a query that gives one column of numbers, text or booleans."""
    return [value for (value,) in await db.run(query, params)]


async def value(db: Queryable, query: str, params: Params = None) -> Any:
    [only] = await column(db, query, params)
    return only


@functools.cache
def _decoder(row: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(row)


def id_array(ids: Iterable[int]) -> str:
    """An array literal: psycopg's own conversion of a list takes ten times as long."""
    return f"{{{to_json(list(ids))[1:-1].decode()}}}"


def state_array(states: Iterable[State]) -> str:
    return f"{{{','.join(sorted(states))}}}"


def json_text(value: object) -> str:
    return to_json(value).decode()
