"""Waits for jobs to finish. Of all the callers on one kind of loop, one watches for the rest.

There is no background task, so this works alike under trio, asyncio and blocking code.
"""

import threading
from collections import defaultdict
from contextlib import suppress
from time import monotonic

import psycopg

from trioqueue.bridge.loops import Flag, give_up_after
from trioqueue.model.errors import DatabaseUnavailable, PoolTimeout
from trioqueue.store.database import Database
from trioqueue.store.rows import id_array
from trioqueue.store.sessions import OwnSession, close_session

# A job that was finishing just as watching began sends no notification.
_FOLLOW_UPS = (0.01, 0.04, 0.2)
# Bounds the cost of watching while many other jobs finish.
_SHORTEST_GAP = 0.005
_LONGEST_TRY = 10.0
TRANSIENT = (psycopg.OperationalError, DatabaseUnavailable, PoolTimeout)


class Waiter:
    def __init__(self) -> None:
        self.ended = False
        self.woken = Flag()


class Waiting:
    def __init__(self, database: Database, poll_interval: float) -> None:
        self._database = database
        self._poll_interval = poll_interval
        self._lock = threading.Lock()
        self._waiters: defaultdict[int, set[Waiter]] = defaultdict(set)
        self._watcher: Waiter | None = None
        self._listening: OwnSession | None = None

    async def until_ended(self, id: int, deadline: float) -> bool:
        """Whether the job had finished, or was gone, by `deadline` on the monotonic clock."""
        waiter = Waiter()
        with self._lock:
            self._waiters[id].add(waiter)
        try:
            # It may have finished just before it was listed, unseen by the watcher.
            with suppress(*TRANSIENT):
                await self._check([id])
            while not waiter.ended and monotonic() < deadline:
                with self._lock:
                    self._watcher = self._watcher or waiter
                    waiter.woken = Flag()
                if self._watcher is waiter:
                    await self._watch(waiter, deadline)
                elif not waiter.ended:
                    await waiter.woken.wait(deadline - monotonic())
            return waiter.ended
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

    async def _watch(self, waiter: Waiter, deadline: float) -> None:
        follow_ups = iter(_FOLLOW_UPS)
        while not waiter.ended and (left := deadline - monotonic()) > 0:
            pause = min(next(follow_ups, self._poll_interval), self._poll_interval, left)
            try:
                async with give_up_after(min(left, pause + _LONGEST_TRY)):
                    await self._listen_and_check(waiter, pause)
            except (*TRANSIENT, TimeoutError):
                self._stop_listening()
                await waiter.woken.wait(min(pause, deadline - monotonic()))
                with suppress(*TRANSIENT, TimeoutError):
                    async with give_up_after(min(deadline - monotonic(), _LONGEST_TRY)):
                        await self._check_all()

    async def _listen_and_check(self, waiter: Waiter, pause: float) -> None:
        if self._listening is None:
            self._listening = await self._database.open_session(listening=True)
            await self._listening.execute(self._database.sql["listen_finished"])
        else:
            await self._listening.notifications(pause)
        await self._check_all()
        if not waiter.ended:
            await waiter.woken.wait(_SHORTEST_GAP)

    async def _check_all(self) -> None:
        with self._lock:
            ids = list(self._waiters)
        await self._check(ids)

    async def _check(self, ids: list[int]) -> None:
        params = [id_array(ids), *[int(self._poll_interval)] * 2]
        async with self._database.borrow() as session:
            [(ended, _)] = await session.execute(self._database.sql["ended_among"], params)
        with self._lock:
            for id in ended:
                for waiter in self._waiters.get(id, ()):
                    waiter.ended = True
                    waiter.woken.set()

    def _stop_listening(self) -> None:
        if self._listening is not None:
            close_session(self._listening)
            self._listening = None
