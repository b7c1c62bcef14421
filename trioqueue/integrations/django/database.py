"""Django's database: where it is, and when its connections are closed."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.utils import load_backend
from psycopg import pq
from psycopg.conninfo import make_conninfo

from trioqueue.bridge.loops import Loop, current_loop
from trioqueue.model.errors import ConfigurationError

_PARAMETERS = {
    "NAME": "dbname",
    "USER": "user",
    "PASSWORD": "password",
    "HOST": "host",
    "PORT": "port",
}


def conninfo_of(database: Mapping[str, Any], alias: str) -> str:
    """From an entry of `DATABASES`."""
    if (vendor := load_backend(database["ENGINE"]).DatabaseWrapper.vendor) != "postgresql":
        raise ConfigurationError(
            f"DATABASES[{alias!r}] is {vendor}; name a PostgreSQL database with using="
        )
    options = database["OPTIONS"]
    known = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
    params = {name: value for name, value in options.items() if name in known}
    params |= {name: database[key] for key, name in _PARAMETERS.items() if database[key]}
    if role := options.get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        params["options"] = f"{params.get('options', '')} -c role={escaped}"
    return make_conninfo("", **params)


def _closable() -> list[BaseDatabaseWrapper]:
    """All of this thread's connections but a `TestCase`'s, which the test kit lends to handlers."""
    return [each for each in connections.all(initialized_only=True) if not each.in_atomic_block]


def _close_old_connections() -> None:
    for connection in _closable():
        connection.queries_log.clear()
        connection.close_if_unusable_or_obsolete()


def _close_connections() -> None:
    for connection in _closable():
        connection.close()


def with_fresh_connections(
    handler: Callable[[Any], Any], *, is_async: bool
) -> Callable[[Any], Any]:
    """Treats each attempt as Django treats a request."""

    def in_thread(job: object) -> object:
        _close_old_connections()
        try:
            return handler(job)
        finally:
            _close_old_connections()

    async def on_loop(job: object) -> object:
        if current_loop() is not Loop.ASYNCIO:
            return await handler(job)
        # The async ORM gets a thread, and so a connection, for this attempt alone.
        async with ThreadSensitiveContext():
            try:
                return await handler(job)
            finally:
                await sync_to_async(_close_connections)()

    return functools.wraps(handler)(on_loop if is_async else in_thread)
