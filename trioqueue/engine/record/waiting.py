"""Waits for jobs to finish. Of all the callers on one kind of loop, one watches for the rest.

There is no background task, so this works alike under trio, asyncio and blocking code.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from time import monotonic

import psycopg

from trioqueue.bridge.loops import Flag, Loop, current_loop, give_up_after
from trioqueue.bridge.permits import Permits
from trioqueue.model.errors import DatabaseUnavailable, PoolTimeout
from trioqueue.model.records import JobRecord
from trioqueue.model.service import job_clock
from trioqueue.store import jobs, notifications
from trioqueue.store.connection.access import InSession
from trioqueue.store.connection.database import Database
from trioqueue.store.connection.deadlocks import refusing_self_deadlock, waits_on_own_transaction
from trioqueue.store.connection.listening import PROBE_EVERY, can_listen
from trioqueue.store.connection.sessions import OwnSession, close_session, own_transaction
from trioqueue.store.connection.transactions import OpenTransaction, open_transactions

# A job that was finishing just as watching began sends no notification.
_FOLLOW_UPS = (0.01, 0.04, 0.2)
_FIRST_LOOKS = (0.003, 0.003, 0.006)
# Bounds the cost of watching while many other jobs finish.
_SHORTEST_GAP = 0.005
_LONGEST_TRY = 10.0
_TRANSIENT = (psycopg.OperationalError, DatabaseUnavailable, PoolTimeout, TimeoutError)


class JobWaiter:
    """`app.jobs.wait`, for one app."""

    def __init__(self, database: Database, poll_interval: float) -> None:
        self._database = database
        self._poll_interval = poll_interval
        self._watches: dict[tuple[int, Loop], Watch] = {}

    async def until_ended(self, id: int, deadline: float) -> JobRecord | None:
        """None if the job is gone. `deadline` is on the monotonic clock."""
        if blocks := open_transactions(self._database):
            await self._check_can_end(id, blocks)
        watch = Watch(self._database, self._poll_interval)
        watch = self._watches.setdefault((os.getpid(), current_loop()), watch)
        clock = job_clock.get()
        with nullcontext() if clock is None else clock.waiting_for(id):
            return await watch.until_ended(id, deadline)

    @property
    def is_waiting(self) -> bool:
        return any(watch.has_waiters for watch in tuple(self._watches.values()))

    def note_saved(self, ids: Iterable[int]) -> None:
        """This process has just saved these jobs' outcomes, so their waiters should look."""
        for id in ids:
            for watch in tuple(self._watches.values()):
                watch.nudge(id)

    async def _check_can_end(self, id: int, blocks: list[OpenTransaction]) -> None:
        """Raises if the job cannot finish before a transaction of the caller's does."""
        database = self._database
        if not await jobs.get(database, [id]):
            for block in blocks:
                if block.is_within_reach and await jobs.get(
                    InSession(block.session, database.sql), [id]
                ):
                    raise waits_on_own_transaction()
        with suppress(psycopg.errors.LockNotAvailable):  # someone else's lock
            async with (
                database.borrow() as session,
                own_transaction(session),
                refusing_self_deadlock(database, session, blocks),
            ):
                await jobs.lock_for_waiting(session, database.sql, id)


class Waiter:
    """One call of `wait`."""

    def __init__(self) -> None:
        self.ended = False
        # This process has saved an outcome of its job.
        self.is_nudged = False
        self.record: JobRecord | None = None
        self.rest()

    def rest(self) -> None:
        """From now on, it is to be woken anew."""
        self.woken = Flag(signal_safe=False)


class Watch:
    """The waiters on one kind of loop. One at a time listens and looks for them all."""

    def __init__(self, database: Database, poll_interval: float) -> None:
        self._database = database
        self._poll_interval = poll_interval
        self._lock = threading.Lock()
        self._waiters: defaultdict[int, set[Waiter]] = defaultdict(set)
        self._unchecked: set[int] = set()
        # However many wait, they take one pooled connection at a time.
        self._turn = Permits(1)
        self._watcher: Waiter | None = None
        self._listening: OwnSession | None = None
        self._deaf_until = 0.0

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiters)

    def nudge(self, id: int) -> None:
        if id in self._waiters:
            with self._lock:
                for waiter in self._waiters.get(id, ()):
                    waiter.is_nudged = True
                    waiter.woken.set()

    async def until_ended(self, id: int, deadline: float) -> JobRecord | None:
        waiter = Waiter()
        with self._lock:
            self._waiters[id].add(waiter)
            self._unchecked.add(id)
        try:
            # It may have finished just before it was listed, unseen by the watcher.
            with suppress(*_TRANSIENT):
                async with give_up_after(min(max(deadline - monotonic(), 1), _LONGEST_TRY)):
                    await self._check(only_new=True)
            while not waiter.ended:
                if monotonic() >= deadline:
                    raise TimeoutError(f"job {id} has not finished yet")
                with self._lock:
                    self._watcher = self._watcher or waiter
                    waiter.rest()
                if self._watcher is waiter:
                    await self._watch(id, waiter, deadline)
                elif not waiter.ended:
                    await waiter.woken.wait(deadline - monotonic())
            return waiter.record
        finally:
            self._leave(id, waiter)

    def _leave(self, id: int, waiter: Waiter) -> None:
        with self._lock:
            self._waiters[id].remove(waiter)
            if not self._waiters[id]:
                del self._waiters[id]
            if self._watcher is waiter:
                self._watcher = None
            if not self._waiters:
                # A listener that nobody reads would fill the server's notification queue.
                self._stop_listening()
            elif self._watcher is None:
                next(iter(next(iter(self._waiters.values())))).woken.set()

    async def _watch(self, id: int, waiter: Waiter, deadline: float) -> None:
        await self._poll_briefly(id, waiter, deadline)
        follow_ups = iter(_FOLLOW_UPS)
        while not waiter.ended and (left := deadline - monotonic()) > 0:
            with self._lock:
                if waiter.is_nudged and not waiter.ended:  # or it would never pause again
                    waiter.is_nudged = False
                    waiter.rest()
            pause = min(next(follow_ups, self._poll_interval), self._poll_interval, left)
            try:
                async with give_up_after(min(left, pause + _LONGEST_TRY)):
                    await self._listen_and_check(waiter, pause)
            except _TRANSIENT:
                self._stop_listening()
                await waiter.woken.wait(min(pause, deadline - monotonic()))
                with suppress(*_TRANSIENT):
                    async with give_up_after(min(deadline - monotonic(), _LONGEST_TRY)):
                        await self._check()

    async def _poll_briefly(self, id: int, waiter: Waiter, deadline: float) -> None:
        """A quick job has finished before a connection could be opened to listen for that."""
        for pause in _FIRST_LOOKS:
            if waiter.ended or self._listening is not None or monotonic() >= deadline:
                return
            if not waiter.is_nudged:
                await waiter.woken.wait(min(pause, deadline - monotonic()))
            with suppress(*_TRANSIENT):
                async with give_up_after(min(deadline - monotonic(), _LONGEST_TRY)):
                    if waiter.is_nudged:
                        waiter.is_nudged = False
                        waiter.rest()
                        await self._read([id])
                    else:
                        await self._check()

    async def _listen_and_check(self, waiter: Waiter, pause: float) -> None:
        if monotonic() < self._deaf_until:
            await waiter.woken.wait(pause)
        elif self._listening is None:
            await self._start_listening()
        else:
            await self._listening.notifications(pause)
        began = monotonic()
        await self._check()
        if not waiter.ended:
            await waiter.woken.wait(max(_SHORTEST_GAP, monotonic() - began))

    async def _start_listening(self) -> None:
        self._listening = await self._database.open_session(listening=True)
        is_listening = False
        try:
            if await can_listen(self._database, self._listening):
                await notifications.listen_for_finished(
                    InSession(self._listening, self._database.sql)
                )
                is_listening = True
            else:
                self._deaf_until = monotonic() + PROBE_EVERY
        finally:
            if not is_listening:
                self._stop_listening()

    async def _check(self, *, only_new: bool = False) -> None:
        await self._turn.take()
        try:
            with self._lock:
                ids = set(self._unchecked if only_new else self._waiters)
                self._unchecked.clear()
            if ids:
                await self._look_up(ids)
        finally:
            self._turn.give()

    async def _look_up(self, ids: set[int]) -> None:
        if ended := await jobs.ended_among(self._database, ids, self._poll_interval):
            await self._read(ended)

    async def _read(self, ended: list[int]) -> None:
        records = await jobs.get(self._database, ended)
        with self._lock:
            for id in ended:
                record = records.get(id)
                if record is None or record.state.is_final:  # or it has just been retried
                    for waiter in self._waiters.get(id, ()):
                        waiter.ended, waiter.record = True, record
                        waiter.woken.set()

    def _stop_listening(self) -> None:
        if self._listening is not None:
            close_session(self._listening)
            self._listening = None
