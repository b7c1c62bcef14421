"""A pool of connections for trio, asyncio and blocking callers, under one limit."""

import logging
import math
import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from contextvars import ContextVar
from time import monotonic

from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from trioqueue.bridge.loops import Loop, current_loop, sleep
from trioqueue.bridge.permits import Permits
from trioqueue.bridge.threads import check_cancelled
from trioqueue.model.errors import DatabaseUnavailable, PoolTimeout
from trioqueue.model.service import JobClock, job_clock
from trioqueue.store.connection.sessions import (
    OwnSession,
    close_session,
    is_about_to_be_closed,
    is_alive,
)

logger = logging.getLogger("trioqueue")

# How often a waiting job looks whether it has been cancelled, or is waiting for itself.
_POLL = 0.25
_LOG_EVERY = 30.0
# A failure to connect carries no SQLSTATE.
_SERVER_IS_FULL = ("too many clients", "too many connections", "connection slots are reserved")

# The checkouts that the calling job holds. A task that one started may outlive it.
_held: ContextVar[tuple[Checkout, ...]] = ContextVar("trioqueue.checkouts", default=())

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


def may_wait_for_other_jobs(pool_size: int) -> bool:
    """Not for a job that may hold the very connection that they are waiting for."""
    if job_clock.get() is None:
        return True
    return len(job_shares(pool_size)) > 1 and not any(held.pool for held in _held.get())


def job_shares(size: int) -> list[int]:
    """How many of `size` connections jobs may hold for as long as they like, and may use in all.

    A fifth is kept for other callers. One more is for a job that holds one and needs a second, as
    for a step, so that jobs never all wait for each other.
    """
    in_all = max(size - max(size // 5, 1), 1)
    return [in_all - 1, in_all] if in_all > 1 else [in_all]


class Pool:
    """Callers are served in order. A permit is the right to hold one connection.

    A job waits for as long as it takes, unless jobs hold every connection and it wants yet another.
    That one, and anyone else who has waited for `timeout`, gets `PoolTimeout`.
    """

    def __init__(
        self, connect: Callable[[], Awaitable[OwnSession]], size: int, timeout: float
    ) -> None:
        self._connect = connect
        self._size = size
        self._timeout = timeout
        self._closed = False
        self._logged_at = -math.inf
        self._start_empty()

    def _start_empty(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._permits = Permits(self._size)
        self._job_permits = [Permits(share) for share in job_shares(self._size)]
        # For one statement of a job that holds the whole pool, as when that has one connection.
        self._overflow = Permits(1)
        # Those that jobs hold for as long as they like.
        self._held_by_jobs: dict[Checkout, JobClock] = {}
        self._idle: dict[Loop, list[OwnSession]] = {loop: [] for loop in Loop}

    def borrow(self, *, briefly: bool) -> Checkout:
        """`briefly` promises that no code of the user's runs while the connection is out."""
        if self._pid != os.getpid():
            _inherited.append(self._idle)
            self._start_empty()
        return Checkout(self, briefly)

    def close(self) -> None:
        """Closes idle connections now, and borrowed ones as they come back."""
        if self._pid != os.getpid():
            _inherited.append(self._idle)
            return
        self._closed = True
        self._close_idle()

    async def acquire(self, checkout: Checkout) -> OwnSession:
        """Adds to its `permits` those that it must give back, even if this raises."""
        if (clock := job_clock.get()) is not None:
            return await self._acquire_for_job(checkout, clock)
        if not (self._permits.take_nowait() or await self._permits.take(self._timeout)):
            raise self._timed_out()
        checkout.permits.append(self._permits)
        return self._take_idle(checkout.loop) or await self._connect()

    def release(self, checkout: Checkout, session: OwnSession) -> None:
        with self._lock:
            self._held_by_jobs.pop(checkout, None)
            if self._closed or self._overflow in checkout.permits or not _is_reusable(session):
                close_session(session)
            else:
                session.idle_since = monotonic()
                self._idle[checkout.loop].append(session)

    async def _acquire_for_job(self, checkout: Checkout, clock: JobClock) -> OwnSession:
        outer = [held for held in _held.get() if held.pool is self]
        shares = self._job_permits[len(outer) :]
        if not checkout.briefly:
            needed = [*shares, self._permits]
        else:
            needed = [*shares[-1:], self._permits] if len(outer) < self._size else [self._overflow]
        for permits in needed:
            if not permits.take_nowait():
                await self._wait_as_job(permits, clock, outer)
            checkout.permits.append(permits)
        session = self._take_idle(checkout.loop) or await self._connect_for_job(clock, outer)
        if not checkout.briefly:
            with self._lock:
                self._held_by_jobs[checkout] = clock
            _held.set((*(held for held in _held.get() if held.pool), checkout))
        return session

    async def _wait_as_job(self, permits: Permits, clock: JobClock, outer: list[Checkout]) -> None:
        began = monotonic()

        def look() -> None:
            pause.close()
            # Or a job whose other tasks hang in their transactions would never time out.
            if self._count_held_by(clock) <= len(outer):
                pause.enter_context(clock.paused())
            is_deadlock = permits is self._permits and len(self._held_by_jobs) >= self._size
            if is_deadlock and monotonic() - began > self._timeout:
                raise self._timed_out()
            self._keep_waiting(began)

        with ExitStack() as pause:
            look()
            await permits.take(_POLL, look)

    async def _connect_for_job(self, clock: JobClock, outer: list[Checkout]) -> OwnSession:
        began = monotonic()
        while True:
            with ExitStack() as pause:
                # On a full server, jobs that each hold a connection may be waiting for each other.
                if not (outer or self._count_held_by(clock)):
                    pause.enter_context(clock.paused())
                try:
                    return await self._connect()
                except DatabaseUnavailable as error:
                    if not any(words in str(error) for words in _SERVER_IS_FULL):
                        raise
                    self._keep_waiting(began, str(error))
                self._close_idle(but_for=current_loop())
                await sleep(_POLL)
            if session := self._take_idle(current_loop()):
                return session

    def _count_held_by(self, clock: JobClock) -> int:
        with self._lock:
            return sum(holder is clock for holder in self._held_by_jobs.values())

    def _timed_out(self) -> PoolTimeout:
        return PoolTimeout(
            f"all {self._size} pooled connections stayed busy for {self._timeout:g} s; "
            "hold them for less time, or raise pool_size or pool_timeout"
        )

    def _close_idle(self, but_for: Loop | None = None) -> None:
        with self._lock:
            for loop, sessions in self._idle.items():
                while sessions and loop is not but_for:
                    close_session(sessions.pop())

    def _keep_waiting(self, since: float, reason: str | None = None) -> None:
        check_cancelled()
        now = monotonic()
        if now - since > self._timeout and now - self._logged_at > _LOG_EVERY:
            self._logged_at = now
            logger.warning(
                "a job has waited %.0f s for a pooled connection: %s",
                now - since,
                reason or f"raise pool_size from {self._size}, or lower the queue's concurrency",
            )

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


class Checkout:
    """One connection's time out of the pool: `async with pool.borrow(...) as session`."""

    __slots__ = ("_session", "briefly", "loop", "permits", "pool")

    def __init__(self, pool: Pool, briefly: bool) -> None:
        # None once the connection has gone back.
        self.pool: Pool | None = pool
        self.briefly = briefly
        self.permits: list[Permits] = []

    async def __aenter__(self) -> OwnSession:
        assert self.pool is not None
        self.loop = current_loop()
        try:
            self._session = await self.pool.acquire(self)
        except BaseException:
            self._give_permits()
            raise
        return self._session

    async def __aexit__(self, *_: object) -> None:
        assert self.pool is not None
        self.pool.release(self, self._session)
        self.pool = None
        self._give_permits()

    def _give_permits(self) -> None:
        while self.permits:
            self.permits.pop().give()
