"""A `psycopg.AsyncConnection` that waits with trio, on psycopg's internals.

A cancelled query is cancelled on the server too, and drained, so the connection stays usable.
BEGIN, COMMIT and ROLLBACK are given time to finish, so a block's exit tells the truth.
"""

import math
from contextlib import suppress
from typing import Any, Self

import psycopg
import trio
from psycopg import generators
from psycopg._conninfo_attempts import conninfo_attempts
from psycopg.abc import ConnDict, PQGen, PQGenConn
from psycopg.conninfo import conninfo_to_dict, make_conninfo, timeout_from_conninfo
from psycopg.errors import CancellationTimeout, ConnectionTimeout, _WaitTimeout
from psycopg.pq import TransactionStatus
from psycopg.rows import TupleRow
from psycopg.waiting import Ready, Wait

from trioqueue.bridge.loops import in_thread

CLEANUP_SECONDS = 0.5

# libpq reads about 16 kB at a time. Within a long reply, reads that may find nothing cost less
# than a trip through the scheduler for each.
_FURTHER_READS = 32

_TRANSACTION_CONTROL = frozenset({"_enter_gen", "_exit_gen", "_commit_gen", "_rollback_gen"})


async def _wait_ready(socket: int, wanted: int) -> Ready:
    try:
        if wanted == Wait.R:
            await trio.lowlevel.wait_readable(socket)
            return Ready.R
        if wanted == Wait.W:
            await trio.lowlevel.wait_writable(socket)
            return Ready.W
        # Reading too keeps a server that is blocked on sending from blocking our own send.
        with trio.move_on_after(0.01):
            await trio.lowlevel.wait_writable(socket)
        return Ready.RW
    except trio.ClosedResourceError:
        raise psycopg.OperationalError("the connection is closed") from None


async def _handshake(steps: PQGenConn[None]) -> None:
    try:
        socket, wanted = next(steps)
        while True:
            socket, wanted = steps.send(await _wait_ready(socket, wanted))
    except StopIteration:
        return
    finally:
        steps.close()


class _Lock:
    """Does not checkpoint when free: psycopg takes it in order to roll back while cancelled."""

    def __init__(self) -> None:
        self._held = False
        self._waiters = trio.lowlevel.ParkingLot()

    def locked(self) -> bool:
        return self._held

    async def __aenter__(self) -> None:
        if self._held:
            await self._waiters.park()
        self._held = True

    async def __aexit__(self, *_: object) -> None:
        self._held = bool(self._waiters and self._waiters.unpark())


class TrioConnection(psycopg.AsyncConnection[TupleRow]):
    """The connection that trio code is given, by the pool and by `app.transaction()`."""

    @classmethod
    async def open(cls, conninfo: str) -> Self:
        params = conninfo_to_dict(conninfo)
        timeout = timeout_from_conninfo(params)
        failures = []
        for attempt in await in_thread(lambda: conninfo_attempts(params)):
            try:
                return await cls._try_host(attempt, timeout)
            except psycopg.Error as error:
                failures.append(str(error))
        raise psycopg.OperationalError("\n".join(dict.fromkeys(failures)))

    @classmethod
    async def _try_host(cls, attempt: ConnDict, timeout: float) -> Self:
        pgconn = generators.connect_start(make_conninfo("", **attempt))
        try:
            with trio.move_on_after(timeout):
                await _handshake(generators.connect_poll(pgconn))
                connection = cls(pgconn)
                connection.lock = _Lock()  # type: ignore[assignment]
                return connection
            raise ConnectionTimeout(f"{attempt.get('host')} did not answer within {timeout} s")
        except BaseException:
            pgconn.finish()
            raise

    async def wait[T](self, gen: PQGen[T], interval: float = 0, timeout: float | None = None) -> T:
        if timeout is not None:  # only waits for notifications have one
            with trio.move_on_after(timeout):
                return await self._drive(gen)
            raise _WaitTimeout
        if getattr(gen, "__name__", "") in _TRANSACTION_CONTROL:
            return await self._drive(gen, finish=True)
        if self.pgconn.transaction_status != TransactionStatus.ACTIVE:
            await trio.lowlevel.checkpoint_if_cancelled()
        return await self._drive(gen)

    async def read_notifications(self) -> None:
        """Wait for the server to send something, and pass any notifications to their handlers."""
        await _wait_ready(self.pgconn.socket, Wait.R)
        self.pgconn.consume_input()
        while (notification := self.pgconn.notifies()) and self.pgconn.notify_handler:
            self.pgconn.notify_handler(notification)

    async def _drive[T](self, gen: PQGen[T], *, finish: bool = False) -> T:
        result: T
        try:
            wanted = next(gen)
            while True:
                wanted = gen.send(await _wait_ready(self.pgconn.socket, wanted))
                for _ in range(_FURTHER_READS):
                    if wanted != Wait.R:
                        break
                    wanted = gen.send(Ready.R)
        except StopIteration as done:
            result = done.value
            return result
        except trio.Cancelled, KeyboardInterrupt:
            if self.pgconn.transaction_status != TransactionStatus.ACTIVE:
                raise
            try:
                with trio.move_on_after(CLEANUP_SECONDS, shield=True):
                    if finish:
                        # The cancellation arrives again at the next checkpoint.
                        return await self._resume(gen, wanted)
                    with suppress(psycopg.Error):
                        await self.cancel_safe(timeout=0)
                        await self._resume(gen, wanted)
            finally:
                if self.pgconn.transaction_status == TransactionStatus.ACTIVE:
                    self._abandon()
            raise

    async def _resume[T](self, gen: PQGen[T], wanted: Any) -> T:
        try:
            while True:
                wanted = gen.send(await _wait_ready(self.pgconn.socket, wanted))
        except StopIteration as done:
            result: T = done.value
            return result

    async def cancel_safe(self, *, timeout: float = 30.0) -> None:
        if not self._should_cancel():
            return
        with trio.move_on_after(timeout or math.inf):
            if psycopg.capabilities.has_cancel_safe():
                await _handshake(self._cancel_gen())
            else:
                await in_thread(self.pgconn.get_cancel().cancel)
            return
        raise CancellationTimeout("cancellation timeout expired")

    async def close(self) -> None:
        self._abandon()
        self._closed = True

    def _abandon(self) -> None:
        if not self.closed:
            trio.lowlevel.notify_closing(self.pgconn.socket)
        self.pgconn.finish()
