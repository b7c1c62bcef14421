"""One run of one system, in a database of its own."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from types import ModuleType
from typing import Any

import psycopg

from benchmarks import roles
from benchmarks.child import PATIENCE, BenchmarkError, Child, Role

_DATABASE = "trial"


class Trial:
    def __init__(self, system: ModuleType, url: str, conn: psycopg.Connection) -> None:
        self._system = system
        self.url = url
        self._conn = conn

    def spawn(self, role: Role, *args: object) -> closing[Child]:
        return closing(Child(role, self._system, self.url, *args))

    def call(self, role: Role, *args: object) -> Any:
        with self.spawn(role, *args) as child:
            return child.receive()

    def analyse(self) -> None:
        self._conn.execute("analyze")

    def wal_position(self) -> int:
        return int(self._value("select pg_current_wal_insert_lsn() - '0/0'"))

    def wait_until_finished(self) -> float:
        """The `perf_counter` time at which the database first showed no unfinished job."""
        deadline = time.perf_counter() + PATIENCE
        # Timed from the query's snapshot: the one that finds nothing has many dead rows to pass.
        while (asked := time.perf_counter()) < deadline:
            if self._value(self._system.LAST_UNFINISHED) is None:
                return asked
            time.sleep(0.002)
        raise BenchmarkError(f"jobs were still unfinished after {PATIENCE} s")

    def verify(self, *, waiting: int = 0, completed: int = 0) -> None:
        found = self._value(self._system.COUNT_WAITING), self._value(self._system.COUNT_COMPLETED)
        if found != (waiting, completed):
            raise BenchmarkError(
                f"expected {waiting} waiting and {completed} completed jobs, but found {found}"
            )

    def _value(self, query: str) -> Any:
        [(value,)] = self._conn.execute(query).fetchall()
        return value


@contextmanager
def open_trial(server_url: str, system: ModuleType) -> Iterator[Trial]:
    url = server_url.replace("/postgres?", f"/{_DATABASE}?")
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"drop database if exists {_DATABASE} with (force)")
        admin.execute(f"create database {_DATABASE}")
        # No system pays for writing out what the one before it left in memory.
        admin.execute("checkpoint")
    with psycopg.connect(url, autocommit=True) as conn:
        trial = Trial(system, url, conn)
        trial.call(roles.install)
        yield trial
