"""A connection of the engine's own, which reconnects by itself and never waits for ever."""

import logging
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import psycopg
import trio

from trioqueue.model.errors import DatabaseUnavailable
from trioqueue.store.database import Database
from trioqueue.store.listening import can_listen
from trioqueue.store.sessions import (
    AsyncSession,
    Params,
    Rows,
    close_session,
    is_alive,
    own_transaction,
    run_read_committed,
)

logger = logging.getLogger("trioqueue")

T = TypeVar("T")

_LOG_EVERY = 30.0
_LONGEST_TIMEOUT = 120.0
# A server or a pooler may close a connection that is idle for longer, and that is no outage.
_IDLE = 2.0


class LinkFailed(Exception):
    """The statement failed, or its reply never came: it may or may not have been committed."""

    # False if there was no connection to send it on.
    was_sent = True

    @property
    def bad_data(self) -> bool:
        """Whether the server refused the values, so that sending them again is of no use."""
        sqlstate = getattr(self.__cause__, "sqlstate", None) or ""
        return isinstance(self.__cause__, psycopg.DataError) or sqlstate[:2] in ("23", "54")


class OutageLog:
    """Reports the failures of all of an app's links without flooding the log."""

    def __init__(self) -> None:
        self._failing: set[str] = set()
        self._logged_at = -math.inf
        self._owes_recovery = False

    def failed(self, duty: str, reason: str) -> None:
        self._failing.add(duty)
        if time.monotonic() - self._logged_at >= _LOG_EVERY:
            self._logged_at = time.monotonic()
            self._owes_recovery = True
            logger.warning("the database failed while %s; trying again: %s", duty, reason)

    def worked(self, duty: str) -> None:
        self._failing.discard(duty)
        if self._owes_recovery and not self._failing:
            self._owes_recovery = False
            logger.info("the database works again")


class Link:
    """After a failure, the next call backs off and reconnects."""

    def __init__(
        self,
        database: Database,
        duty: str,
        log: OutageLog,
        *,
        timeout: float = 10.0,
        longest_pause: float = 1.0,
        listening: bool = False,
    ) -> None:
        self._database = database
        self._duty = duty
        self._log = log
        self._timeout = timeout
        self._longest_pause = longest_pause
        self._listening = listening
        self._session: AsyncSession | None = None
        self._failures = 0
        self._timeouts = 0
        self._used_at = 0.0
        self._turn = trio.Semaphore(1)

    @property
    def has_failed(self) -> bool:
        return self._failures > 0

    def __enter__(self) -> "Link":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._session is not None:
            close_session(self._session)
            self._session = None

    async def run(self, query: str, params: Params = None) -> Rows:
        """Run a named query. Raises `LinkFailed`."""
        sql = self._database.sql[query]
        return await self._use(lambda session: run_read_committed(session, sql, params))

    async def can_listen(self) -> bool:
        return await self._use(partial(can_listen, self._database))

    async def transact(self, body: Callable[[AsyncSession], Awaitable[T]]) -> T:
        """Await `body` in a transaction. Raises `LinkFailed` for errors of the database."""

        async def in_transaction(session: AsyncSession) -> T:
            async with own_transaction(session):
                return await body(session)

        return await self._use(in_transaction)

    async def _use(self, action: Callable[[AsyncSession], Awaitable[T]]) -> T:
        try:
            self._turn.acquire_nowait()  # saves a trip through the scheduler
        except trio.WouldBlock:
            await self._turn.acquire()
        try:
            self._drop_if_closed_while_idle()
            return await self._try(action)
        finally:
            self._used_at = time.monotonic()
            self._turn.release()

    def _drop_if_closed_while_idle(self) -> None:
        # A new connection would not be listening.
        was_idle = not self._listening and time.monotonic() - self._used_at > _IDLE
        if was_idle and self._session is not None and not is_alive(self._session):
            self.close()

    async def _try(self, action: Callable[[AsyncSession], Awaitable[T]]) -> T:
        if self._failures > 1:
            await trio.sleep(min(0.01 * 2 ** min(self._failures, 10), self._longest_pause))
        # Doubles, so that a database that is only slow is not given up on again and again.
        timeout = min(self._timeout * 2**self._timeouts, _LONGEST_TIMEOUT)
        try:
            with trio.move_on_after(timeout):
                answer = await action(self._session or await self._connect())
                if self._failures:
                    self._failures = self._timeouts = 0
                    self._log.worked(self._duty)
                return answer
        except (psycopg.Error, DatabaseUnavailable) as error:
            # Only the first line: the rest may quote a job's data.
            raise self._fail(str(error).partition("\n")[0]) from error
        if self._session is not None:
            self._timeouts = min(self._timeouts + 1, 10)
        raise self._fail(f"no answer within {timeout:g} s")

    async def notifications(self, timeout: float) -> list[str]:
        assert self._session is not None
        try:
            return await self._session.notifications(timeout)
        except psycopg.Error as error:
            raise self._fail(str(error).partition("\n")[0]) from error

    async def _connect(self) -> AsyncSession:
        session = await self._database.open_session(listening=self._listening)
        assert isinstance(session, AsyncSession)
        self._session = session
        return session

    def _fail(self, reason: str) -> LinkFailed:
        failure = LinkFailed(reason)
        failure.was_sent = self._session is not None
        self.close()
        self._failures += 1
        self._log.failed(self._duty, reason)
        return failure
