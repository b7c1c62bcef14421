"""Keeps this process's lease, and rescues the jobs of processes that have lost theirs.

It runs on a thread with a connection of its own, so a handler that blocks the loop loses nothing.
"""

import logging
import math
import os
import secrets
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Protocol

import trio

from trioqueue.engine.handback import CHECK_EVERY, Handback
from trioqueue.model.states import State
from trioqueue.store.health import Health
from trioqueue.store.link import Link, LinkFailed
from trioqueue.store.rows import json_text
from trioqueue.store.sql import latest_version

logger = logging.getLogger("trioqueue")


class LeaseHolder(Protocol):
    """Called on the lease thread."""

    def on_lease_lost(self, worker: int) -> None: ...

    def on_cancels(self, tokens: list[str]) -> None: ...

    def on_ended(self, ids: list[int]) -> None: ...

    def on_must_sweep(self) -> None: ...


def renewal_interval(lease: float) -> float:
    return min(lease / 5, 1.0)


def _new_worker_id() -> int:
    return secrets.randbits(53)


class Lease:
    def __init__(
        self,
        link: Link,
        seconds: float,
        handles: Mapping[str, Sequence[str]],
        schedules: Mapping[str, str],
        handback: Handback,
        health: Health,
        holder: LeaseHolder,
    ) -> None:
        self.worker = _new_worker_id()
        # Set just before the lease is given up, so that its absence is not taken for a loss.
        self.retiring = False
        self.schedules = schedules
        self._link = link
        self._seconds = seconds
        self._interval = renewal_interval(seconds)
        self._handles = json_text(handles)
        self._handback = handback
        self._health = health
        self._reported: list[str] = []
        self._holder = holder
        self._registered = False
        self._had_cancels = False
        self._in_touch = False
        self._renewed_at = -math.inf

    @property
    def is_healthy(self) -> bool:
        silence = monotonic() - self._renewed_at
        return self._in_touch and silence < min(self._interval + 2, self._seconds)

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        with self._link:
            try:
                await self._register()
            except LinkFailed as failure:
                raise failure.at_start() from None
            task_status.started()
            while True:
                await trio.sleep(min(CHECK_EVERY, self._interval / 2))
                if not self.retiring:
                    with suppress(LinkFailed):  # the link has logged it
                        await self._tick()

    async def _tick(self) -> None:
        if not self._registered:
            await self._register()
        if (problems := self._health.problems) != self._reported:
            with suppress(LinkFailed):  # the lease comes first
                await self._link.run("report_problems", [problems or None, self.worker])
                self._reported = problems
        # Early rather than late, since a tick seldom falls on the interval.
        if monotonic() - self._renewed_at >= self._interval * 0.85:
            await self._renew()
        await self._handback.check(self._link)

    async def _register(self) -> None:
        name = f"{socket.gethostname()}:{os.getpid()}"
        params = [self.worker, name, self._handles, json_text(self.schedules), self._seconds]
        await self._link.run("register_worker", [*params, latest_version()])
        self._reported = []
        self._registered = self._in_touch = True
        self._renewed_at = monotonic()

    async def _renew(self) -> None:
        # After a failure or a long gap, the right to rescue has to be earned again.
        longest_gap = 0.0 if self._link.has_failed else max(3 * self._interval, self._seconds / 5)
        try:
            rows = await self._link.run("renew", [self.worker, longest_gap])
        except LinkFailed:
            self._in_touch = False
            raise
        self._in_touch, self._renewed_at = True, monotonic()
        if not rows:
            await self._start_over()
            return
        [(cancels, can_rescue, must_sweep)] = rows
        if must_sweep:
            self._holder.on_must_sweep()
        if cancels or self._had_cancels:
            self._holder.on_cancels(cancels)
        self._had_cancels = bool(cancels)
        if can_rescue:
            await self._rescue()

    async def _start_over(self) -> None:
        if self.retiring:
            return
        logger.warning("this process lost its lease, so its running jobs are cancelled")
        lost, self.worker, self._registered = self.worker, _new_worker_id(), False
        self._holder.on_lease_lost(lost)
        await self._register()

    async def _rescue(self) -> None:
        rescued = await self._link.run("rescue", [self.worker])
        if rescued:
            logger.warning("rescued %d jobs from a process that has died", len(rescued))
        for id, state in rescued:
            if state == State.DISCARDED:
                logger.error("job %d is discarded: its process died five times", id)
        if ended := [id for id, state in rescued if State(state).is_final]:
            self._holder.on_ended(ended)
