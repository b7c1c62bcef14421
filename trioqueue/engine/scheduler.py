"""Inserts one job for each tick of the schedules that this process leads."""

import inspect
import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from time import monotonic

import psycopg
import trio

from trioqueue.engine.host import JobHost
from trioqueue.engine.inserter import Inserter
from trioqueue.engine.lease import Lease
from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.schedules import PeriodicJob, latest_tick
from trioqueue.model.service import clean_context
from trioqueue.model.tracebacks import log_error
from trioqueue.plugins.stack import call_hook
from trioqueue.plugins.work import holds_cancellation
from trioqueue.store.link import Link, LinkFailed
from trioqueue.store.sessions import Session

_SURVEY_EVERY = 3.0
# While another process's tick is overdue, and after an error.
_LOOK_AGAIN = 0.5
_USER_CODE_SECONDS = 30.0


async def args_for(periodic: PeriodicJob, tick: datetime) -> list[object]:
    """None or one."""
    args = periodic.args
    if callable(args):
        args = args(tick.astimezone(periodic.timezone))
        args = await args if inspect.isawaitable(args) else args
    return [] if args is None else [args]


class Scheduler:
    def __init__(
        self, host: JobHost, schedules: Sequence[PeriodicJob], link: Link, lease: Lease
    ) -> None:
        self.wakeup = Wakeup()
        self.stopped = trio.Event()
        self._host = host
        self._inserter = Inserter(host)
        self._schedules = {periodic.name: periodic for periodic in schedules}
        self._link = link
        self._lease = lease
        # Those that it leads, and whose `periodic_jobs_start` hooks have run.
        self._started: set[str] = set()
        self._logged_at = -math.inf
        self._scope = trio.CancelScope()

    def stop(self) -> None:
        self._scope.cancel()

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        if not self._schedules:
            task_status.started()
            self.stopped.set()
            return
        with self._link:
            [(now,)] = await self._link.run("now")
            for periodic in self._schedules.values():
                await self._declare(periodic, now)
            task_status.started()
            trio.lowlevel.current_task().context = clean_context()
            await trio.lowlevel.checkpoint()
            with self._scope:
                while True:
                    await self.wakeup.wait(until=await self._take_turn())
            self._lease.schedules = {}
            with suppress(LinkFailed):  # the link has logged it
                await self._link.run("resign", [self._lease.worker])
        self.stopped.set()

    async def _declare(self, periodic: PeriodicJob, now: datetime) -> None:
        params = [periodic.name, periodic.schedule, periodic.ticks.after(now)]
        await self._link.run("declare_schedule", params)

    async def _take_turn(self) -> float:
        """Returns when to take the next."""
        try:
            rows = await self._link.run("survey_schedules", [self._lease.worker])
            surveyed_at, wait = monotonic(), _SURVEY_EVERY if rows else _LOOK_AGAIN
            if not await self._start_leading({name for name, leads, *_ in rows if leads}):
                wait = _LOOK_AGAIN
            for name, _, due, abandoned, up_since, now in rows:
                periodic = self._schedules[name]
                if abandoned:
                    await self._declare(periodic, now)
                    wait = 0
                elif due > now:
                    wait = min(wait, (due - now).total_seconds())
                elif name in self._started and await self._fire(periodic, due, up_since, now):
                    wait = 0
                else:
                    wait = min(wait, _LOOK_AGAIN)
        except LinkFailed:
            return monotonic() + _LOOK_AGAIN
        return surveyed_at + wait

    async def _start_leading(self, led: set[str]) -> bool:
        self._started &= led
        if elected := tuple(self._schedules[name] for name in sorted(led - self._started)):
            for hook in self._host.plugins["periodic_jobs_start"]:
                try:
                    with trio.fail_after(_USER_CODE_SECONDS):
                        await call_hook(hook, elected)
                except BaseException as error:
                    self._log_or_raise(error, f"{hook.name} failed, and will be tried again")
                    return False
            self._started = led
        return True

    async def _fire(
        self, periodic: PeriodicJob, due: datetime, up_since: datetime, now: datetime
    ) -> bool:
        """Whether the schedule has moved on."""
        # Ticks that were missed while everything was down give one job.
        tick = latest_tick(periodic.ticks, due, up_since)
        advance = [periodic.name, periodic.schedule, due, tick, periodic.ticks.after(tick)]
        try:
            with trio.fail_after(_USER_CODE_SECONDS):
                jobs = await args_for(periodic, tick)
            return await self._link.transact(partial(self._insert, periodic, jobs, tick, advance))
        except BaseException as error:
            if isinstance(error, LinkFailed) and not _is_users_fault(error):
                raise
            # A tick that cannot be inserted must not hold up all later ones.
            give_up = periodic.ticks.after(tick) <= now
            outcome = "it is skipped" if give_up else "trying again until the next tick"
            message = f"schedule {periodic.name} failed on its tick of {tick}; {outcome}"
            self._log_or_raise(error, message, always=give_up)
        return give_up and bool((await self._link.run("advance_schedule", advance))[0][0])

    async def _insert(
        self,
        periodic: PeriodicJob,
        jobs: list[object],
        tick: datetime,
        advance: list[object],
        session: Session,
    ) -> bool:
        sql = self._host.database.sql
        prepared = self._inserter.prepare(jobs, {"run_at": tick, **periodic.options})
        [(is_ours,)] = await session.execute(sql["advance_schedule"], advance)
        if is_ours and jobs:
            [inserted] = await self._inserter.insert_prepared(session, prepared)
            await session.execute(sql["note_tick"], [inserted.id or None, periodic.name])
        return bool(is_ours)

    def _log_or_raise(self, error: BaseException, message: str, *, always: bool = False) -> None:
        if holds_cancellation(error) or isinstance(error, KeyboardInterrupt):
            raise error
        if always or monotonic() - self._logged_at >= 10:
            self._logged_at = monotonic()
            log_error(error, "%s", message)


def _is_users_fault(failure: LinkFailed) -> bool:
    """A plugin's own SQL, say, and not an outage."""
    return failure.bad_data or isinstance(failure.__cause__, psycopg.ProgrammingError)
