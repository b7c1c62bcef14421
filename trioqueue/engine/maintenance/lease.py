"""Keeps this process's lease, and rescues the jobs of processes that have lost theirs.

It runs on a thread with a connection of its own, so a handler that blocks the loop loses nothing.
"""

import logging
import math
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import Protocol

import attrs
import trio

from trioqueue.model.states import State
from trioqueue.store import workers
from trioqueue.store.connection.health import Health
from trioqueue.store.connection.reconnecting import ReconnectingConnection, StatementFailed
from trioqueue.store.rows import Queryable

logger = logging.getLogger("trioqueue")

# Often enough that a job which has expired in a buffer goes back within its second.
_TICK = 0.15


class LeaseHolder(Protocol):
    """Hears what the lease learns. Called on the lease thread."""

    @property
    def load(self) -> int:
        """How busy the worker is, for its peers to see."""

    def on_lease_lost(self, worker: int) -> None: ...

    def on_renewed(self, renewal: workers.Renewal) -> None: ...

    def on_rescued(self, rescued: list[workers.Rescued]) -> None: ...


def renewal_interval(lease: float) -> float:
    return min(lease / 5, 1.0)


def _new_worker_id() -> int:
    return secrets.randbits(53)


class Lease:
    """Owns the worker's id, and takes a new one if the lease is lost.

    `each_tick` is other work that must go on while the loop is blocked.
    """

    def __init__(
        self,
        *,
        connection: ReconnectingConnection,
        registration: workers.Registration,
        health: Health,
        holder: LeaseHolder,
        each_tick: Callable[[Queryable], Awaitable[None]],
    ) -> None:
        self.worker = _new_worker_id()
        self._connection = connection
        self._registration = registration
        self._seconds = registration.lease
        self._interval = renewal_interval(registration.lease)
        self._health = health
        self._holder = holder
        self._each_tick = each_tick
        self._registered = False
        self._retiring = False
        self._in_touch = False
        self._renewed_at = -math.inf
        self._reported: list[str] = []

    @property
    def is_healthy(self) -> bool:
        silence = monotonic() - self._renewed_at
        return self._in_touch and silence < min(self._interval + 2, self._seconds)

    def drop_schedules(self) -> None:
        """A lease that replaces this one will not declare them."""
        self._registration = attrs.evolve(self._registration, schedules={})

    async def retire(self, db: Queryable) -> None:
        """End the lease, from the loop's thread, and hand back whatever it still owns."""
        self._retiring = True  # so that its absence is not taken for a loss
        await workers.retire(db, self.worker)

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        with self._connection:
            try:
                await self._register()
            except StatementFailed as failure:
                raise failure.at_start() from None
            task_status.started()
            while True:
                await trio.sleep(min(_TICK, self._interval / 2))
                if not self._retiring:
                    with suppress(StatementFailed):  # the connection has logged it
                        await self._tick()

    async def _tick(self) -> None:
        if not self._registered:
            await self._register()
        if (problems := self._health.problems) != self._reported:
            with suppress(StatementFailed):  # the lease comes first
                await workers.report_problems(self._connection, self.worker, problems)
                self._reported = problems
        # Early rather than late, since a tick seldom falls on the interval.
        if monotonic() - self._renewed_at >= self._interval * 0.85:
            await self._renew()
        await self._each_tick(self._connection)

    async def _register(self) -> None:
        await workers.register(self._connection, self.worker, self._registration)
        self._registered = self._in_touch = True
        self._renewed_at, self._reported = monotonic(), []

    async def _renew(self) -> None:
        # After a failure or a long gap, the right to rescue has to be earned again.
        usual_gap = max(3 * self._interval, self._seconds / 5)
        longest_gap = 0.0 if self._connection.has_failed else usual_gap
        try:
            renewal = await workers.renew(
                self._connection, self.worker, longest_gap, self._holder.load
            )
        except StatementFailed:
            self._in_touch = False
            raise
        self._in_touch, self._renewed_at = True, monotonic()
        if renewal is None:
            await self._start_over()
            return
        self._holder.on_renewed(renewal)
        if renewal.can_rescue:
            await self._rescue()

    async def _start_over(self) -> None:
        if self._retiring:
            return
        logger.warning("this process lost its lease, so its running jobs are cancelled")
        lost, self.worker, self._registered = self.worker, _new_worker_id(), False
        self._holder.on_lease_lost(lost)
        await self._register()

    async def _rescue(self) -> None:
        if not (rescued := await workers.rescue(self._connection, self.worker)):
            return
        logger.warning(
            "rescued %d jobs from a process that has died; %d are known to have started",
            len(rescued),
            sum(job.had_started for job in rescued),
        )
        for job in rescued:
            if job.state is State.DISCARDED:
                logger.error("job %d (%s) is discarded: %s", job.id, job.kind, job.error)
            elif job.suspicion is not None and not job.state.is_final:
                logger.warning("job %d (%s) is a suspect: %s", job.id, job.kind, job.suspicion)
        self._holder.on_rescued(rescued)
