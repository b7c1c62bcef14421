"""An app that follows Django's settings, transactions and care of connections."""

import os
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any

import attrs
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections

from trioqueue.app import App
from trioqueue.app.declarations import Declaration, HandlerSpec
from trioqueue.app.router import Router
from trioqueue.app.sync import SyncApp
from trioqueue.bridge.loops import Loop, current_loop, run_without_loop
from trioqueue.engine.client import Client
from trioqueue.integrations.django.children import child_setup
from trioqueue.integrations.django.database import (
    FreshConnections,
    conninfo_of,
    with_own_connections,
)
from trioqueue.integrations.django.guard import refuse_orm_on_trio
from trioqueue.integrations.django.under_test import (
    AtomicTest,
    is_test_database,
    is_testing,
    note_real_names,
)
from trioqueue.model.errors import ConfigurationError, UsageError
from trioqueue.model.settings import Settings
from trioqueue.plugins.stack import as_list


class DjangoApp(App):
    """Takes the arguments of `App`, with `using`, an alias in `DATABASES`, for `database`.

    `runner` defaults to `"asyncio"`, which Django's async ORM needs.
    """

    _current: Client

    def __init__(self, *, using: str = DEFAULT_DB_ALIAS, **arguments: Any) -> None:
        if "database" in arguments:
            raise ConfigurationError("a DjangoApp's database is in DATABASES; name it with using=")
        if arguments.get("runner") is None and not os.environ.get("TRIOQUEUE_RUNNER", "").strip():
            arguments["runner"] = "asyncio"
        plugins = as_list(arguments.get("plugins", ()), "plugins")
        arguments["plugins"] = [FreshConnections(), *plugins]
        refuse_orm_on_trio()
        self.using = using
        self._followed: dict[str, Any] | None = None
        super().__init__(**arguments)
        self.sync = _SyncDjangoApp(self)

    def include(self, router: Router) -> None:
        """Take over all that `router` declares, unless it was already found in an installed app."""
        if not (type(router) is Router and any(self in r._includers for r in router._includers)):
            super().include(router)

    @property
    def _client(self) -> Client:
        # Django's test runner renames the database, perhaps after this app was made.
        if settings.configured:
            if self.using not in connections.settings:
                raise ConfigurationError(f"using={self.using!r} is not an alias in DATABASES")
            if (database := connections.settings[self.using]) != self._followed:
                note_real_names()
                conninfo = conninfo_of(database, self.using)
                self._current.database.stop_keeping_open()
                changed = attrs.evolve(self._current.registry.settings, database=conninfo)
                self._current = self._new_client(changed)
                self._followed = dict(database)
        return self._current

    @_client.setter
    def _client(self, client: Client) -> None:
        self._current = client

    def _new_client(self, settings: Settings) -> Client:
        client = super()._new_client(settings)
        client.database.framework_transaction = self._open_transaction
        return client

    def _open_transaction(self) -> object:
        """Django's connection, if this thread is in an `atomic()` or has turned autocommit off."""
        if current_loop() is not Loop.NONE or not settings.configured:
            return None
        connection = connections[self.using]
        return None if connection.connection is None or connection.autocommit else connection

    def _blank(self) -> Callable[[], App]:
        return partial(DjangoApp, using=self.using)

    def _child_setup(self) -> Callable[[], object]:
        return child_setup()

    def _test_database(self) -> str | None:
        """Where the test kit puts its schemas. Never the real database."""
        conninfo = self.settings.database
        if not (settings.configured and is_test_database(self.using)):
            raise UsageError(
                f"Django has not switched DATABASES[{self.using!r}] to a test database, and the "
                "test kit will not touch the real one; use a TestCase or a TransactionTestCase "
                "whose databases include that alias, or pytest-django's db or transactional_db"
            )
        return conninfo

    async def _test_transaction(self) -> AtomicTest | None:
        """The open atomic block of the calling test, which the test kit then works in."""
        if current_loop() is Loop.ASYNCIO:  # Django keeps an async test's on the main thread
            return await sync_to_async(AtomicTest.of_this_thread)(self.using)
        return AtomicTest.of_this_thread(self.using)

    def _accept(self, declarations: Sequence[Declaration]) -> None:
        super()._accept([_cared_for(declaration) for declaration in declarations])


def _cared_for(declared: Declaration) -> Declaration:
    if not (isinstance(declared, HandlerSpec) and declared.is_async):
        return declared
    return attrs.evolve(declared, function=with_own_connections(declared.function))


class _SyncDjangoApp(SyncApp):
    """Inserts on Django's own connection, and holds none open between a test's calls."""

    _app: DjangoApp

    def _default_conn(self) -> object:
        return connections[self._app.using]

    def _connected[T](self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if not is_testing():
            return super()._connected(call)

        # A connection that stayed open would keep Django from dropping its test database.
        async def briefly() -> T:
            async with self._app.connect():
                return await call()

        return run_without_loop(briefly())
