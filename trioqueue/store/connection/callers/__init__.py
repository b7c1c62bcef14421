"""Adapts the `conn` that a caller passes. No driver is imported before the caller has used it."""

import functools
from collections.abc import Callable
from typing import Any

import attrs

from trioqueue.bridge.loops import Loop, current_loop
from trioqueue.model.errors import UsageError
from trioqueue.store.connection.callers import alchemy, drivers
from trioqueue.store.connection.sessions import AsyncSession, BlockingSession, Session


@attrs.frozen
class _Adapter:
    """How to make a session of one class of `conn`, and the loop that it needs."""

    name: str
    loop: Loop
    make: Callable[[Any], Session]


_DJANGO = _Adapter("Django's connection", Loop.NONE, drivers.DjangoSession)
_ASYNCPG = _Adapter("an asyncpg connection", Loop.ASYNCIO, drivers.AsyncpgSession)
_ALCHEMY_SESSION = _Adapter("a SQLAlchemy Session", Loop.NONE, alchemy.from_session)
_ALCHEMY_ASYNC_SESSION = _Adapter(
    "a SQLAlchemy AsyncSession", Loop.ASYNCIO, alchemy.from_async_session
)

# By the top-level package and the name of a class.
_ADAPTERS = {
    "trioqueue.TrioConnection": _Adapter("a connection for trio", Loop.TRIO, AsyncSession),
    "psycopg.AsyncConnection": _Adapter("a psycopg AsyncConnection", Loop.ASYNCIO, AsyncSession),
    "psycopg.Connection": _Adapter("a psycopg Connection", Loop.NONE, BlockingSession),
    "psycopg2.connection": _Adapter("a psycopg2 connection", Loop.NONE, drivers.Psycopg2Session),
    "asyncpg.Connection": _ASYNCPG,
    "asyncpg.PoolConnectionProxy": _ASYNCPG,
    "django.BaseDatabaseWrapper": _DJANGO,
    "django.ConnectionProxy": _DJANGO,
    "sqlalchemy.Connection": _Adapter(
        "a SQLAlchemy Connection", Loop.NONE, alchemy.from_connection
    ),
    "sqlalchemy.Session": _ALCHEMY_SESSION,
    "sqlalchemy.scoped_session": _ALCHEMY_SESSION,
    "sqlalchemy.AsyncConnection": _Adapter(
        "a SQLAlchemy AsyncConnection", Loop.ASYNCIO, alchemy.from_async_connection
    ),
    "sqlalchemy.AsyncSession": _ALCHEMY_ASYNC_SESSION,
    "sqlalchemy.async_scoped_session": _ALCHEMY_ASYNC_SESSION,
}

# What to pass instead, by a word in the name of the class.
_REMEDIES = {
    "engine": "the connection from `with engine.begin() as conn`",
    "sessionmaker": "a session that it has made",
    "cursor": "cursor.connection",
    "pool": "a connection taken from the pool",
    "transaction": "the connection or session that the transaction is on",
    "contextmanager": "the connection from `async with app.transaction() as conn`",
    "coroutine": "what it gives when awaited",
    "connectionhandler": "django.db.connection, or connections[alias]",
}


def adapt(conn: object) -> Session:
    cls: type = conn.__class__  # which sees through a proxy
    adapter, loop = _adapter_for(cls), current_loop()
    if adapter.loop is not loop:
        raise UsageError(f"conn is {adapter.name}, {_mismatch(adapter.loop, loop)}")
    return adapter.make(conn)


@functools.lru_cache(maxsize=64)
def _adapter_for(cls: type) -> _Adapter:
    for base in cls.__mro__:
        if adapter := _ADAPTERS.get(f"{base.__module__.partition('.')[0]}.{base.__name__}"):
            return adapter
    remedy = next(
        (remedy for word, remedy in _REMEDIES.items() if word in cls.__name__.lower()),
        "a connection from app.transaction(), psycopg, psycopg2 or asyncpg, a SQLAlchemy "
        "connection or session, or Django's connection",
    )
    raise UsageError(f"conn must be a connection, not of type {cls.__name__}; pass {remedy}")


def _mismatch(needed: Loop, found: Loop) -> str:
    if needed is Loop.NONE:
        return (
            "which blocks; pass it to the blocking call (app.sync.insert, app.sync.jobs, "
            "topic.sync.publish, job.sync.complete and so on), from a def handler or a thread"
        )
    if found is Loop.NONE:
        return (
            "which is async; pass it to the awaited call (await app.insert, app.jobs, "
            "topic.publish, job.complete and so on)"
        )
    if needed is Loop.ASYNCIO:
        return (
            'which works only under asyncio; give the handler runner="asyncio", or take a '
            "connection from app.transaction()"
        )
    return "but this is asyncio; take one from app.transaction() in the task that uses it"
