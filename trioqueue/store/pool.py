"""A pool of connections for trio, asyncio and blocking callers, under one limit."""

import os
import threading
from time import monotonic

from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from trioqueue.bridge.loops import Loop, current_loop
from trioqueue.bridge.permits import Permits
from trioqueue.model.errors import PoolTimeout
from trioqueue.store.sessions import (
    OwnSession,
    close_session,
    is_about_to_be_closed,
    is_alive,
    open_session,
)

# What a forked child inherited. It belongs to the parent, so it is neither used nor closed.
_inherited: list[object] = []


def _is_reusable(session: OwnSession) -> bool:
    connection = session.connection
    pgconn = connection.pgconn
    return (
        pgconn.transaction_status == TransactionStatus.IDLE
        # A demoted primary: new connections may reach its successor.
        and pgconn.parameter_status(b"default_transaction_read_only") != b"on"
        and pgconn.parameter_status(b"in_hot_standby") != b"on"
        # A borrower's settings must not reach the next one.
        and connection.autocommit
        and connection.row_factory is tuple_row
        and connection.isolation_level is None
        and connection.read_only is None
    )


class Pool:
    """Callers are served in order. A permit is the right to hold one connection."""

    def __init__(self, conninfo: str, size: int, timeout: float) -> None:
        self._conninfo = conninfo
        self._size = size
        self._timeout = timeout
        self._closed = False
        self._start_empty()

    def _start_empty(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._permits = Permits(self._size)
        self._idle: dict[Loop, list[OwnSession]] = {loop: [] for loop in Loop}

    def borrow(self) -> "Loan":
        if self._pid != os.getpid():
            _inherited.append(self._idle)
            self._start_empty()
        return Loan(self)

    def close(self) -> None:
        """Closes idle connections now, and borrowed ones as they come back."""
        if self._pid != os.getpid():
            _inherited.append(self._idle)
            return
        with self._lock:
            self._closed = True
            for sessions in self._idle.values():
                while sessions:
                    close_session(sessions.pop())

    async def _acquire(self, loop: Loop) -> OwnSession:
        if not await self._permits.take(self._timeout):
            raise PoolTimeout(
                f"all {self._size} pooled connections stayed busy for {self._timeout:g} s; "
                "hold them for less time, or raise pool_size or pool_timeout"
            )
        try:
            return self._take_idle(loop) or await open_session(self._conninfo, loop)
        except BaseException:
            self._permits.give()
            raise

    def _release(self, session: OwnSession, loop: Loop) -> None:
        with self._lock:
            if self._closed or not _is_reusable(session):
                close_session(session)
            else:
                session.idle_since = monotonic()
                self._idle[loop].append(session)
        self._permits.give()

    def _take_idle(self, loop: Loop) -> OwnSession | None:
        with self._lock:
            while self._idle[loop]:
                session = self._idle[loop].pop()
                if not is_about_to_be_closed(session) and is_alive(session):
                    return session
                close_session(session)
            # Make room: the idle connections of other loops count towards the limit.
            if sum(map(len, self._idle.values())) > self._permits.free:
                close_session(max(self._idle.values(), key=len).pop())
        return None


class Loan:
    """`async with pool.borrow() as session`."""

    __slots__ = ("_loop", "_pool", "_session")

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    async def __aenter__(self) -> OwnSession:
        self._loop = current_loop()
        self._session = await self._pool._acquire(self._loop)
        return self._session

    async def __aexit__(self, *_: object) -> None:
        self._pool._release(self._session, self._loop)
