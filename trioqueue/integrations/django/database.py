"""Django's database: where it is, and when its connections are closed."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.utils import load_backend
from django.dispatch import receiver
from psycopg import pq
from psycopg.conninfo import make_conninfo

from trioqueue.bridge.loops import Loop, current_loop
from trioqueue.model.errors import ConfigurationError
from trioqueue.model.job import Job
from trioqueue.plugins.base import Plugin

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


def close_connections() -> None:
    for connection in _closable():
        connection.close()


class FreshConnections(Plugin):
    """Treats each attempt of a `def` handler as Django treats a request.

    It is the outermost plugin, so that the others' `around_handler` may use the ORM too.
    """

    @contextmanager
    def around_handler(self, job: Job[Any]) -> Iterator[None]:
        if current_loop() is not Loop.NONE:
            yield
            return
        _close_old_connections()
        try:
            yield
        finally:
            _close_old_connections()


# Those that an attempt on asyncio has opened. Its threads see the same list.
_opened: ContextVar[list[BaseDatabaseWrapper]] = ContextVar("trioqueue.django_connections")


@receiver(connection_created)
def _note_connection(connection: BaseDatabaseWrapper, **_: object) -> None:
    _opened.get([]).append(connection)


def with_own_connections(handler: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Under asyncio, the async ORM gets a thread, and so a connection, for each attempt alone."""

    @functools.wraps(handler)
    async def call(job: object) -> object:
        if current_loop() is not Loop.ASYNCIO:
            return await handler(job)
        with _opened.set(opened := list[BaseDatabaseWrapper]()):
            async with ThreadSensitiveContext():
                try:
                    return await handler(job)
                finally:
                    if opened:  # an attempt that leaves the ORM alone needs no thread
                        await sync_to_async(close_connections)()

    return call
