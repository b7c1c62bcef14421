"""A connection of the engine's own, which reconnects by itself and never waits for ever."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Self

import psycopg
import trio

from trioqueue.model.errors import DatabaseUnavailable, SchemaError, StartupError
from trioqueue.store.connection import direct
from trioqueue.store.connection.database import Database
from trioqueue.store.connection.direct import TextParams
from trioqueue.store.connection.health import REMEDY, Health
from trioqueue.store.connection.listening import can_listen
from trioqueue.store.connection.sessions import (
    AsyncSession,
    Params,
    Rows,
    close_session,
    is_about_to_be_closed,
    is_alive,
    is_permanent,
    own_transaction,
    run_read_committed,
    was_closed_as_idle,
)
from trioqueue.store.connection.trio_connection import TrioConnection

_LONGEST_TIMEOUT = 120.0
# A server or a pooler may close a connection that is idle for longer, and that is no outage.
_IDLE = 2.0


class StatementFailed(Exception):
    """The statement failed, or its reply never came: it may or may not have been committed."""

    # False if there was no connection to send it on.
    was_sent = True

    @property
    def is_permanent(self) -> bool:
        """Whether the server refused the statement itself, as for a missing function or grant."""
        return is_permanent(self.__cause__)

    @property
    def is_repeated_key(self) -> bool:
        return isinstance(self.__cause__, psycopg.errors.UniqueViolation)

    @property
    def bad_data(self) -> bool:
        """Whether the server refused the values, so that sending them again is of no use."""
        return isinstance(self.__cause__, psycopg.DataError) or self._sqlstate[:2] in ("23", "54")

    def at_start(self) -> StartupError:
        """The error for a run that cannot begin because of this."""
        if self.is_permanent:
            return SchemaError(f"the database refuses a statement: {self}; {REMEDY}")
        return DatabaseUnavailable(f"the database failed at start: {self}")

    @property
    def _sqlstate(self) -> str:
        return getattr(self.__cause__, "sqlstate", None) or ""


class ReconnectingConnection:
    """Serves one duty of the engine. After a failure, the next call backs off and reconnects."""

    def __init__(
        self,
        database: Database,
        duty: str,
        health: Health,
        *,
        timeout: float = 10.0,
        longest_pause: float = 1.0,
        listening: bool = False,
    ) -> None:
        self.sql = database.sql
        self._database = database
        self._duty = duty
        self._health = health
        self._timeout = timeout
        self._longest_pause = longest_pause
        self._listening = listening
        self._session: AsyncSession | None = None
        self._failures = 0
        self._timeouts = 0
        self._turn = trio.Semaphore(1)
        self._payloads: list[str] = []

    @property
    def has_failed(self) -> bool:
        return self._failures > 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._session is not None:
            close_session(self._session)
            self._session = None

    async def run(self, query: str, params: Params = None) -> Rows:
        """Run a named query. Raises `StatementFailed`."""
        sql = self.sql[query]

        def execute(session: AsyncSession) -> Awaitable[Rows]:
            if type(params) is TextParams and session.traits.is_read_committed:
                return direct.rows(session, sql, params)
            return run_read_committed(session, sql, params)

        return await self._use(query, execute)

    async def open(self) -> None:
        """See that it has a connection, which costs nothing if it does."""
        if self._session is None or _has_gone_idle(self._session):
            await self.run("ping")

    async def can_listen(self) -> bool:
        """If so, it collects notifications from now on, for `notifications` to give."""
        if not await self._use("probe", partial(can_listen, self._database)):
            return False
        assert self._session is not None
        connection = self._session.connection
        connection.add_notify_handler(lambda notice: self._payloads.append(notice.payload))
        return True

    async def transact[T](self, body: Callable[[AsyncSession], Awaitable[T]]) -> T:
        """Await `body` in a transaction. Raises `StatementFailed` for errors of the database."""

        async def in_transaction(session: AsyncSession) -> T:
            async with own_transaction(session):
                return await body(session)

        return await self._use("transaction", in_transaction)

    async def _use[T](self, query: str, action: Callable[[AsyncSession], Awaitable[T]]) -> T:
        try:
            self._turn.acquire_nowait()  # saves a trip through the scheduler
        except trio.WouldBlock:
            await self._turn.acquire()
        try:
            return await self._try(query, action)
        finally:
            if self._session is not None:
                self._session.idle_since = time.monotonic()
            self._turn.release()

    async def _try[T](self, query: str, action: Callable[[AsyncSession], Awaitable[T]]) -> T:
        if self._failures > 1:
            await trio.sleep(min(0.01 * 2 ** min(self._failures, 10), self._longest_pause))
        # Doubles, so that a database that is only slow is not given up on again and again.
        timeout = min(self._timeout * 2**self._timeouts, _LONGEST_TIMEOUT)
        try:
            with trio.move_on_after(timeout):
                answer = await self._call(action)
                self._failures = self._timeouts = 0
                self._health.worked(self._duty, query)
                return answer
        except (psycopg.Error, DatabaseUnavailable) as error:
            raise self._fail(query, error) from error
        if self._session is not None:
            self._timeouts = min(self._timeouts + 1, 10)
        raise self._fail(query, TimeoutError(f"no answer within {timeout:g} s"))

    async def _call[T](self, action: Callable[[AsyncSession], Awaitable[T]]) -> T:
        # A listener's connection is kept to the end, since a new one would not be listening.
        if self._session is not None and not self._listening and _has_gone_idle(self._session):
            self.close()
        session = self._session or await self._connect()
        try:
            return await action(session)
        except psycopg.OperationalError as error:
            if self._listening or not was_closed_as_idle(session, error):
                raise
        self.close()
        return await action(await self._connect())

    async def notifications(self) -> list[str]:
        """The payloads that have arrived, as soon as there are any."""
        assert self._session is not None
        connection = self._session.connection
        assert isinstance(connection, TrioConnection)
        try:
            while not self._payloads:
                await connection.read_notifications()
        except psycopg.Error as error:
            raise self._fail("listen", error) from error
        payloads, self._payloads = self._payloads, []
        return payloads

    async def _connect(self) -> AsyncSession:
        session = await self._database.open_session(listening=self._listening)
        assert isinstance(session, AsyncSession)
        self._session = session
        return session

    def _fail(self, query: str, error: Exception) -> StatementFailed:
        # Only the first line: the rest may quote a job's data.
        failure = StatementFailed(str(error).partition("\n")[0])
        failure.__cause__, failure.was_sent = error, self._session is not None
        self._failures += 1
        if self._listening:
            self.close()  # so that it starts listening afresh
        if failure.is_permanent:
            self._health.refused(self._duty, query, str(failure))
        else:
            self.close()
            self._health.failed(self._duty, str(failure))
        return failure


def _has_gone_idle(session: AsyncSession) -> bool:
    if session.connection.closed or is_about_to_be_closed(session):
        return True
    return time.monotonic() - (session.idle_since or 0) > _IDLE and not is_alive(session)
