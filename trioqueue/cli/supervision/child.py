"""A guardian and its worker, as the process that started them sees them.

The lazy imports would double the size of a supervisor, which seldom needs them.
"""

import json
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import trio
lazy import psycopg

from trioqueue.cli.supervision.channel import HeldLease, Report
from trioqueue.cli.supervision.launch import Launched
lazy from trioqueue.model.errors import StartupError
lazy from trioqueue.model.settings import Settings
lazy from trioqueue.store import workers
lazy from trioqueue.store.connection.database import Database

#: The longest that `Child.listen` waits.
TICK = 0.25

# For a guardian to end what is under it.
_CLEAR_UP_SECONDS = 2.0
_HAND_BACK_SECONDS = 1.5


class Child:
    """A process that serves the app. It has ended only once everything under it has too."""

    def __init__(self, launched: Launched) -> None:
        self.guardian, self._channel = launched
        self.report: Report = {}
        self._unread = b""
        self._is_closed = False

    @property
    def pid(self) -> int:
        """The worker's, once it has one."""
        return self.report.get("pid", self.guardian.pid)

    @property
    def has_started(self) -> bool:
        self._read()
        return self.report.get("has_started", False)

    @property
    def start_failure(self) -> str | None:
        return self.report.get("start_failure")

    @property
    def returncode(self) -> int | None:
        code = self.guardian.poll()
        self._read()
        return None if code is None else self.report.get("code", code)

    def send_signal(self, number: int) -> None:
        # Any other would end one that is still importing, Ctrl+C with a traceback.
        if self.has_started:
            self.guardian.send_signal(number)
        elif number in (signal.SIGINT, signal.SIGTERM):
            self.guardian.terminate()

    async def listen(self) -> bool:
        """Waits briefly for a report or the end. Returns whether a report came."""
        if self._is_closed:
            await trio.sleep(0.001)  # it is exiting
            return False
        with trio.move_on_after(TICK):
            await trio.lowlevel.wait_readable(self._channel)
        return self._read()

    async def wait(self) -> int:
        while (code := self.returncode) is None:
            await self.listen()
        return code

    async def kill(self) -> None:
        """Returns once it has ended, also if the caller is cancelled."""
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)
        for _ in range(2):
            with trio.move_on_after(_CLEAR_UP_SECONDS, shield=True):
                await self.wait()
                return
            self.guardian.kill()

    async def hand_back_jobs(self, *, interrupted: bool = False) -> int:
        """Once it has ended, ends its lease, so that its jobs need not wait for that to expire.

        Returns how many of them count as crashed: none if `interrupted`, or if the database does
        not answer, which leaves them all to the lease.
        """
        if (lease := self.report.get("lease")) is None:
            return 0
        return await _end_lease(lease, interrupted)

    def close(self) -> None:
        self._channel.close()

    def _read(self) -> bool:
        receive = partial(self._channel.recv, 2**16, socket.MSG_DONTWAIT)
        try:
            for data in iter(receive, b""):
                self._unread += data
            self._is_closed = True
        except OSError as error:
            self._is_closed = not isinstance(error, BlockingIOError)
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            self.report.update(json.loads(line))
        return bool(lines)


@asynccontextmanager
async def open_child(launched: Launched) -> AsyncIterator[Child]:
    """It is killed if it is still alive after the block."""
    child = Child(launched)
    try:
        yield child
    finally:
        await child.kill()
        child.close()


async def _end_lease(lease: HeldLease, interrupted: bool) -> int:
    database = Database(Settings(database=lease["conninfo"], schema=lease["schema"]))
    with trio.move_on_after(_HAND_BACK_SECONDS), suppress(StartupError, psycopg.Error):
        async with database.opened(None):
            return await workers.report_gone(database, lease["worker"], interrupted=interrupted)
    return 0
