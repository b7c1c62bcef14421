"""One run of one system, in a database of its own."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import psycopg

from benchmarks import roles
from benchmarks.child import PATIENCE, BenchmarkError, Child, Process, Role

_DATABASE = "trial"


@dataclass(frozen=True)
class Cleared:
    """What it took one worker to clear a backlog."""

    seconds: float
    cpu_seconds: float
    wal_bytes: int
    peak_memory_mib: float


class Trial:
    def __init__(self, system: ModuleType, server_url: str) -> None:
        self.system = system
        self.url = server_url.replace("/postgres?", f"/{_DATABASE}?")
        self._server_url = server_url
        self._conn: psycopg.Connection | None = None

    def start_afresh(self) -> None:
        self.close()
        with psycopg.connect(self._server_url, autocommit=True) as admin:
            admin.execute(f"drop database if exists {_DATABASE} with (force)")
            admin.execute(f"create database {_DATABASE}")
            # No system pays for writing out what the one before it left in memory.
            admin.execute("checkpoint")
        self._conn = psycopg.connect(self.url, autocommit=True)
        self.call(roles.install)

    def close(self) -> None:
        if self._conn is not None:
            self._conn.close()

    def spawn(self, role: Role, *args: object, url: str | None = None) -> closing[Process]:
        if hasattr(self.system, "spawn"):
            return closing(self.system.spawn(role, url or self.url, *args))
        return closing(Child(role, self.system, url or self.url, *args))

    def call(self, role: Role, *args: object) -> Any:
        with self.spawn(role, *args) as child:
            return child.receive()

    def execute(self, query: str, params: Any = None) -> psycopg.Cursor:
        return self._conn.execute(query, params)

    def value(self, query: str) -> Any:
        [(value,)] = self.execute(query).fetchall()
        return value

    def wal_position(self) -> int:
        return int(self.value("select pg_current_wal_insert_lsn() - '0/0'"))

    def clear(self, role: Role, *args: object, url: str | None = None, last: str = "") -> Cleared:
        """Time a worker, whose role reports its last handler call as `roles.counter` does."""
        self.execute("analyze")
        with self.spawn(role, *args, url=url) as worker:
            worker.wait_until_ready()
            wal, start = self.wal_position(), time.perf_counter()
            worker.start()
            # Polling takes CPU from the worker and the server, so it waits for the last handler.
            cpu = worker.receive()
            seconds = self.wait_until_finished(last=last) - start
            return Cleared(seconds, cpu, self.wal_position() - wal, worker.peak_memory_mib())

    def clear_together(self, processes: int, role: Role, *args: object) -> float:
        """The seconds that several workers take."""
        self.execute("analyze")
        with ExitStack() as stack:
            workers = [stack.enter_context(self.spawn(role, *args)) for _ in range(processes)]
            for worker in workers:
                worker.wait_until_ready()
            start = time.perf_counter()
            for worker in workers:
                worker.start()
            return self.wait_until_finished(pause=0.05) - start

    def wait_until_finished(self, pause: float = 0.002, last: str = "") -> float:
        """The `perf_counter` time at which the database first showed no unfinished job."""
        deadline = time.perf_counter() + PATIENCE
        # Timed from the query's snapshot: the one that finds nothing has many dead rows to pass.
        while (asked := time.perf_counter()) < deadline:
            if self.value(last or self.system.LAST_UNFINISHED) is None:
                return asked
            time.sleep(pause)
        raise BenchmarkError(f"jobs were still unfinished after {PATIENCE} s")

    def verify(self, *, waiting: int = 0, completed: int = 0) -> None:
        found = self.value(self.system.COUNT_WAITING), self.value(self.system.COUNT_COMPLETED)
        if found != (waiting, completed):
            raise BenchmarkError(
                f"expected {waiting} waiting and {completed} completed jobs, but found {found}"
            )


@contextmanager
def open_trial(server_url: str, system: ModuleType) -> Iterator[Trial]:
    with closing(Trial(system, server_url)) as trial:
        trial.start_afresh()
        yield trial
