"""Whether Django is running tests, on which database, and in which transaction."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Self

import psycopg
from django.core import mail
from django.db import connections
from django.db.backends.base.creation import TEST_DATABASE_PREFIX
from psycopg.pq import TransactionStatus

# Django renames a database in place, and a real one may be called `test_...` too.
_real_names: dict[str, str] = {}


def is_testing() -> bool:
    """Django's test runner and pytest-django both set up the outbox."""
    return hasattr(mail, "outbox")


def note_real_names() -> None:
    """Only the first call counts, and it must come before the test databases are made."""
    for alias, database in connections.settings.items():
        _real_names.setdefault(alias, database["NAME"] or "")


def is_test_database(alias: str) -> bool:
    database = connections.settings[alias]
    primary = database["TEST"]["MIRROR"] or alias
    name = connections.settings[primary]["TEST"]["NAME"]
    name = name or TEST_DATABASE_PREFIX + _real_names[primary]
    # `--parallel` numbers its clones.
    return re.fullmatch(rf"{re.escape(name)}(_\d+)?", database["NAME"] or "") is not None


class AtomicTest:
    """The atomic block that a `TestCase` puts round each test, for the test kit to work in."""

    def __init__(self, alias: str) -> None:
        self._wrappers = {each: connections[each] for each in connections}
        self._wrapper = self._wrappers[alias]
        self.connection: psycopg.Connection[Any] = self._wrapper.connection

    @classmethod
    def of_this_thread(cls, alias: str) -> Self | None:
        return cls(alias) if connections[alias].in_atomic_block else None

    @contextmanager
    def shared(self) -> Iterator[None]:
        # `connections[alias] = ...` reaches one thread, and handlers and plugins start their own.
        handler: Any = connections
        by_thread, handler._connections = handler._connections, SimpleNamespace(**self._wrappers)
        for wrapper in self._wrappers.values():
            wrapper.inc_thread_sharing()
        try:
            yield
        finally:
            handler._connections = by_thread
            for wrapper in self._wrappers.values():
                wrapper.dec_thread_sharing()

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        # Not `atomic()`, which undoes the block for any error, and forbids a durable one inside.
        self.connection.execute("savepoint trioqueue_attempt")
        try:
            yield
        finally:
            has_failed = self.connection.info.transaction_status == TransactionStatus.INERROR
            if has_failed or self._wrapper.needs_rollback:
                self.connection.execute("rollback to savepoint trioqueue_attempt")
                self._wrapper.set_rollback(False)
            self.connection.execute("release savepoint trioqueue_attempt")
