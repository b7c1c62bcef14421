"""The tests' server, and its schemas, which are emptied and reused to save time."""

import atexit
import functools
import os
import shutil
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg

from trioqueue.bridge.loops import Loop, run_without_loop
from trioqueue.model.errors import DatabaseUnavailable
from trioqueue.store import testing
from trioqueue.store.connection.access import InSession
from trioqueue.store.connection.sessions import OwnSession, close_session, is_alive, open_session
from trioqueue.store.connection.url import embedded_folder, to_conninfo
from trioqueue.store.schema import MigrationPolicy, ensure_schema
from trioqueue.store.sql import Sql

_VARIABLE = "TRIOQUEUE_TEST_DATABASE_URL"
SERVER_SETTINGS = {"fsync": "off", "max_connections": "300"}

# Unused schemas, by process and URL, so that a fork never takes its parent's.
_spare: defaultdict[tuple[int, str], list[Sql]] = defaultdict(list)
# Connecting takes longer than emptying a schema, so a connection is kept open, but only to servers
# that we started: elsewhere it would keep the test database from being dropped.
_own_servers: set[str] = set()
_idle_sessions: dict[tuple[int, str], OwnSession] = {}


def database_url() -> str:
    """`TRIOQUEUE_TEST_DATABASE_URL`, or else an embedded server that ends with this process."""
    return server_url(os.environ.get(_VARIABLE, "").strip() or "embedded")


def server_url(database: str) -> str:
    """A bare "embedded" is a temporary server: the one in `.trioqueue` is for development."""
    if (folder := embedded_folder(database)) is None:
        return database
    return _embedded_url(folder.resolve() if database.partition(":")[2].strip() else None)


@functools.cache
def _embedded_url(kept: Path | None) -> str:
    from trioqueue.store.embedded import start_embedded

    folder, pid = kept or Path(tempfile.mkdtemp(prefix="trioqueue-test-")), os.getpid()
    server = start_embedded(folder, settings={} if kept else SERVER_SETTINGS)

    @atexit.register
    def remove() -> None:
        if os.getpid() == pid:
            server.release()
            if kept is None:
                shutil.rmtree(folder, ignore_errors=True)

    _own_servers.add(server.url)
    return server.url


@contextmanager
def empty_schema(url: str) -> Iterator[str]:
    spare = _spare[os.getpid(), url]
    with _connected(url) as session:
        sql = run_without_loop(_reuse(session, spare)) or run_without_loop(_create(session, url))
    try:
        yield sql.schema
    finally:
        spare.append(sql)


@contextmanager
def _connected(url: str) -> Iterator[OwnSession]:
    session = _idle_sessions.pop((os.getpid(), url), None)
    if session is None or not is_alive(session):
        session = run_without_loop(open_session(to_conninfo(url, _VARIABLE), Loop.NONE))
    with ExitStack() as closer:
        closer.callback(close_session, session)
        yield session
        if (
            url in _own_servers
            and _idle_sessions.setdefault((os.getpid(), url), session) is session
        ):
            closer.pop_all()


async def _reuse(session: OwnSession, spare: list[Sql]) -> Sql | None:
    # One that is still in use, or is gone, is left alone.
    with suppress(IndexError, psycopg.Error):
        sql = spare.pop()
        await testing.empty_schema(InSession(session, sql))
        return sql
    return None


async def _create(session: OwnSession, url: str) -> Sql:
    sql = Sql(f"trioqueue_test_{uuid.uuid4().hex[:16]}")
    atexit.register(_drop, url, sql, os.getpid())
    await ensure_schema(session, sql, MigrationPolicy.CREATE)
    await testing.record_publishes(InSession(session, sql))
    return sql


def _drop(url: str, sql: Sql, pid: int) -> None:
    if os.getpid() == pid:
        # The whole database may be gone by now.
        with suppress(DatabaseUnavailable, psycopg.Error), _connected(url) as session:
            run_without_loop(testing.drop_schema(InSession(session, sql)))
