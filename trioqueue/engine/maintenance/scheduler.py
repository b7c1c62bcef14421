"""Inserts one job for each tick of the schedules that this process leads."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from time import monotonic

import psycopg
import trio

from trioqueue.bridge.loops import in_thread
from trioqueue.engine.maintenance.lease import Lease
from trioqueue.engine.produce.inserter import Inserter
from trioqueue.engine.produce.preparer import Prepared
from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.errors import DatabaseUnavailable, PoolTimeout
from trioqueue.model.schedules import PeriodicJob, latest_tick
from trioqueue.model.service import clean_context
from trioqueue.model.tracebacks import log_error
from trioqueue.plugins.stack import Stack, call_hook
from trioqueue.plugins.work import holds_cancellation
from trioqueue.store import schedules
from trioqueue.store.connection.access import InSession
from trioqueue.store.connection.database import Database
from trioqueue.store.connection.health import Health
from trioqueue.store.connection.reconnecting import ReconnectingConnection, StatementFailed
from trioqueue.store.connection.sessions import Session, is_permanent, own_transaction
from trioqueue.store.schedules import Advance, Surveyed

_SURVEY_EVERY = 3.0
# While another process's tick is overdue, and after an error.
_LOOK_AGAIN = 0.5
_USER_CODE_SECONDS = 30.0
_LOG_EVERY = 10.0
_MOST_THREADS = 100


async def args_for(periodic: PeriodicJob, tick: datetime, args: object = None) -> list[object]:
    """None or one. `args` stands in for the schedule's own."""
    args = periodic.args if args is None else args
    if callable(args):
        args = args(tick.astimezone(periodic.timezone))
        args = await args if inspect.isawaitable(args) else args
    return [] if args is None else [args]


class Scheduler:
    """Each tick has a task of its own, so that a schedule whose code hangs holds up no other."""

    def __init__(
        self,
        *,
        periodics: Sequence[PeriodicJob],
        connection: ReconnectingConnection,
        database: Database,
        inserter: Inserter,
        plugins: Stack,
        lease: Lease,
        health: Health,
    ) -> None:
        self.stopped = trio.Event()
        self._periodics = {periodic.name: periodic for periodic in periodics}
        self._connection = connection
        self._database = database
        self._inserter = inserter
        self._hooks = plugins["periodic_jobs_start"]
        self._lease = lease
        self._health = health
        self._wakeup = Wakeup()
        self._scope = trio.CancelScope()
        # Those that it leads, and whose `periodic_jobs_start` hooks have run.
        self._started: set[str] = set()
        self._is_starting = False
        self._firing: set[str] = set()
        # By name, the due time that was last dealt with: a survey may have begun before that.
        self._fired: dict[str, datetime] = {}
        self._in_threads: set[str] = set()
        self._threads = trio.CapacityLimiter(_MOST_THREADS)
        self._logged_at: dict[str, float] = {}

    def look_again(self) -> None:
        self._wakeup.set()

    def stop(self) -> None:
        self._scope.cancel()

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        if not self._periodics:
            task_status.started()
            self.stopped.set()
            return
        with self._connection:
            now = await schedules.now(self._connection)
            for periodic in self._periodics.values():
                await self._declare(periodic, now)
            task_status.started()
            trio.lowlevel.current_task().context = clean_context()
            await trio.lowlevel.checkpoint()
            with self._scope:
                async with trio.open_nursery() as nursery:
                    while True:
                        await self._wakeup.wait(until=await self._survey(nursery))
            self._lease.drop_schedules()
            with suppress(StatementFailed):  # the connection has logged it
                await schedules.resign(self._connection, self._lease.worker)
        self.stopped.set()

    async def _declare(self, periodic: PeriodicJob, now: datetime) -> None:
        name, spec, next_at = periodic.name, periodic.schedule, periodic.ticks.after(now)
        await schedules.declare(self._connection, self._lease.worker, name, spec, next_at)

    async def _survey(self, nursery: trio.Nursery) -> float:
        """Starts the ticks that are due. Returns when to look again."""
        try:
            found = await schedules.survey(self._connection, self._lease.worker)
            surveyed_at, wait = monotonic(), _SURVEY_EVERY if found else _LOOK_AGAIN
            self._take_lead(nursery, {each.name for each in found if each.leads})
            for each in found:
                if each.abandoned or each.next_at is None:
                    await self._declare(self._periodics[each.name], each.now)
                    wait = 0
                elif each.next_at > each.now:
                    wait = min(wait, (each.next_at - each.now).total_seconds())
                else:
                    wait = min(wait, _LOOK_AGAIN)
                    is_new = self._fired.pop(each.name, None) != each.next_at
                    if is_new and each.name in self._started and each.name not in self._firing:
                        self._firing.add(each.name)
                        nursery.start_soon(self._fire, each, each.next_at)
        except StatementFailed:
            return monotonic() + _LOOK_AGAIN
        return surveyed_at + wait

    def _take_lead(self, nursery: trio.Nursery, led: set[str]) -> None:
        self._started &= led
        if not self._hooks:
            self._started = led
        elif (elected := led - self._started) and not self._is_starting:
            self._is_starting = True
            nursery.start_soon(self._run_start_hooks, elected)

    async def _run_start_hooks(self, elected: set[str]) -> None:
        periodics = tuple(self._periodics[name] for name in sorted(elected))
        for hook in self._hooks:
            try:
                with trio.fail_after(_USER_CODE_SECONDS):
                    await call_hook(hook, periodics)
            except BaseException as error:
                self._report(hook.name, error, f"{hook.name} failed, and will be tried again")
                await trio.sleep(_LOOK_AGAIN)
                break
            self._health.clear(hook.name)
        else:
            self._started |= elected
        self._is_starting = False
        self._wakeup.set()

    async def _fire(self, schedule: Surveyed, due: datetime) -> None:
        has_moved_on = False
        with suppress(StatementFailed):
            has_moved_on = await self._tick(self._periodics[schedule.name], schedule, due)
        if has_moved_on:
            self._fired[schedule.name] = due
        else:
            await trio.sleep(_LOOK_AGAIN)
        self._firing.remove(schedule.name)
        self._wakeup.set()

    async def _tick(self, periodic: PeriodicJob, schedule: Surveyed, due: datetime) -> bool:
        # Ticks that were missed while everything was down give one job.
        tick = latest_tick(periodic.ticks, due, schedule.up_since)
        advance = Advance(
            name=periodic.name,
            spec=periodic.schedule,
            due=due,
            tick=tick,
            next_at=periodic.ticks.after(tick),
        )
        subject, is_inserting = f"schedule {periodic.name}", False
        try:
            with trio.fail_after(_USER_CODE_SECONDS):
                jobs = await args_for(periodic, tick, self._off_the_loop(periodic))
            prepared = self._inserter.prepare(jobs, {"run_at": tick, **periodic.options})
            is_inserting = True
            is_ours = await self._insert(advance, prepared)
        except BaseException as error:
            if is_inserting and _is_outage(error):
                return False
            # A tick that cannot be inserted must not hold up all later ones.
            give_up = advance.next_at <= schedule.now
            outcome = "it is skipped" if give_up else "trying again until the next tick"
            message = f"{subject} failed on its tick of {tick}; {outcome}"
            self._report(subject, error, message, always=give_up)
            return give_up and await schedules.advance(self._connection, advance)
        self._health.clear(subject)
        return is_ours

    def _off_the_loop(self, periodic: PeriodicJob) -> Callable[[datetime], object] | None:
        """A plain function may block, so it is called in a thread."""
        function, name = periodic.args, periodic.name
        if not callable(function) or inspect.iscoroutinefunction(function):
            return None

        def call(tick: datetime) -> object:
            self._in_threads.add(name)
            try:
                return function(tick)
            finally:
                self._in_threads.discard(name)

        async def call_in_thread(tick: datetime) -> object:
            if name in self._in_threads:
                raise TimeoutError("the last call of its args function has still not returned")
            async with self._threads:
                args = await in_thread(partial(call, tick))
            return await args if inspect.isawaitable(args) else args

        return call_in_thread

    async def _insert(self, advance: Advance, prepared: Prepared) -> bool:
        async def insert(session: Session) -> bool:
            db = InSession(session, self._database.sql)
            is_ours = await schedules.advance(db, advance)
            if is_ours and prepared.groups:
                [inserted] = await self._inserter.insert_prepared(prepared, session)
                await schedules.note_job(db, advance.name, inserted.id or None)
            return is_ours

        # A plugin may hang, and a unique job wait for a producer, so those get another connection.
        if not (prepared.has_plugins or prepared.unique_or_dependent):
            return await self._connection.transact(insert)
        with trio.fail_after(_USER_CODE_SECONDS):
            async with self._database.borrow(briefly=False) as session, own_transaction(session):
                return await insert(session)

    def _report(
        self, subject: str, error: BaseException, message: str, *, always: bool = False
    ) -> None:
        if holds_cancellation(error) or isinstance(error, KeyboardInterrupt):
            raise error
        self._health.note(subject, f"{subject} fails with {type(error).__name__}; see the log")
        if always or monotonic() - self._logged_at.get(subject, -math.inf) >= _LOG_EVERY:
            self._logged_at[subject] = monotonic()
            log_error(error, "%s", message)


def _is_outage(error: BaseException) -> bool:
    """As opposed to a fault of the tick's own, such as a plugin's SQL."""
    if isinstance(error, StatementFailed):
        return not error.bad_data
    if isinstance(error, psycopg.OperationalError):
        return not is_permanent(error)
    return isinstance(error, DatabaseUnavailable | PoolTimeout)
