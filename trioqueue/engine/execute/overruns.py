"""Watches handlers that have been asked to stop and go on, and makes up for stuck threads."""

import logging
import math
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from time import monotonic

import attrs
import trio

from trioqueue.bridge.stacks import where_is
from trioqueue.engine.execute.executor import Executor
from trioqueue.engine.execute.slot import CancelReason, Slot
from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.attempt import Attempt
from trioqueue.model.records import Overrun
from trioqueue.model.service import Host
from trioqueue.model.settings import Settings
from trioqueue.store import claims
from trioqueue.store.connection.health import Health
from trioqueue.store.connection.reconnecting import ReconnectingConnection, StatementFailed

logger = logging.getLogger("trioqueue")

LOOK_EVERY = 0.5
# A handler that ends within this long of being asked has simply obeyed.
TIME_TO_OBEY = 1.0
# A handler is stuck once it is past its timeout by as long again, and by this much at least.
LEAST_OVERRUN = 10.0

_REMEDY = 'give blocking calls timeouts of their own, or use runner="process"'


class OverrunMonitor:
    """Logs each overrun, shows it on its job, and deals with a process that can work no more.

    `worker` gives the id of the current lease.
    """

    def __init__(
        self,
        *,
        executor: Executor,
        settings: Settings,
        connection: ReconnectingConnection,
        health: Health,
        host: Host,
        worker: Callable[[], int],
        on_room: Callable[[], None],
    ) -> None:
        #: Why no `def` job can start, while none can.
        self.stall: str | None = None
        #: Whether a handler goes on with a job of a lease that was lost.
        self.runs_lost_jobs = False
        self._executor = executor
        self._settings = settings
        self._connection = connection
        self._health = health
        self._host = host
        self._worker = worker
        self._on_room = on_room
        self._overruns: dict[Attempt, Overrun] = {}
        self._changed = Wakeup()
        self._stalled_at = math.inf
        self._has_given_up = False

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._publish)
            while True:
                await trio.sleep(LOOK_EVERY)
                self._look(monotonic())

    def _look(self, now: float) -> None:
        late = {
            slot.attempt: slot
            for slot in self._executor.busy_slots()
            if slot.attempt and _is_overrunning(slot, now)
        }
        self.runs_lost_jobs = any(attempt.claim.worker != self._worker() for attempt in late)
        overruns = {
            attempt: self._follow(attempt, slot, now)
            for attempt, slot in late.items()
            # A shutdown has its own report.
            if slot.cancel_reason is not CancelReason.INTERRUPTED or now >= _stuck_at(slot)
        }
        if overruns != self._overruns:
            self._overruns = overruns
            self._changed.set()
        stuck = [attempt for attempt, overrun in overruns.items() if overrun.stuck]
        if kinds := ", ".join(sorted({attempt.kind for attempt in stuck})):
            self._health.note(
                "stuck",
                f"handlers of {kinds} are stuck past their timeouts, and keep their slots until "
                f"they return or the process is restarted; {_REMEDY}",
            )
        else:
            self._health.clear("stuck")
        self._check_stall(kinds, now)

    def _follow(self, attempt: Attempt, slot: Slot, now: float) -> Overrun:
        job, timeout = f"job {attempt.id} ({attempt.kind})", slot.route.handler.timeout
        if (overrun := self._overruns.get(attempt)) is None:
            is_cancelled = slot.cancel_reason is CancelReason.REQUESTED
            overrun = Overrun(
                reason="cancelled" if is_cancelled else "timeout",
                asked_at=datetime.now(UTC) - timedelta(seconds=now - slot.asked_at),
                stack=where_is(slot.task),
            )
            why = "is cancelled" if is_cancelled else f"has outlived its timeout of {timeout:g} s"
            logger.warning("%s %s and was asked to stop, but goes on:\n%s", job, why, overrun.stack)
        if not overrun.stuck and now >= _stuck_at(slot):
            overrun = attrs.evolve(overrun, stuck=True, stack=where_is(slot.task))
            is_replaced = self._executor.note_stuck(slot)
            self._on_room()
            logger.error(
                "%s is stuck, %.0f s past its timeout. It keeps its job and its slot%s; %s:\n%s",
                job,
                now - slot.timed_out_at,
                ", and another thread takes its place" if is_replaced else "",
                _REMEDY,
                overrun.stack,
            )
        return overrun

    def _check_stall(self, kinds: str, now: float) -> None:
        if not self._executor.is_out_of_threads:
            if self._health.clear("threads"):
                logger.info("a stuck handler has returned, so def jobs can start again")
            self.stall, self._stalled_at = None, math.inf
            return
        self.stall = "no thread is left for def jobs: their handlers are stuck past their timeouts"
        self._stalled_at = min(self._stalled_at, now)
        patience = self._settings.stuck_timeout
        may_end = self._host.owns_signals and patience < math.inf
        outlook = f"it shuts down after {patience:g} s of this" if may_end else "restart it"
        self._health.report(
            "threads",
            f"no thread is left for def jobs, as handlers of {kinds} are stuck, so the process is "
            f"not ready; {outlook}",
        )
        if may_end and now - self._stalled_at >= patience and not self._has_given_up:
            self._has_given_up = True
            logger.error(
                "no thread has been left for %g s, so the process shuts down; once it has gone, "
                "the stuck attempts fail as timeouts",
                patience,
            )
            self._executor.give_up_on_stuck()
            self._host.fail()

    async def _publish(self) -> None:
        while True:
            await self._changed.wait()
            try:
                await claims.report_overruns(self._connection, self._worker(), self._overruns)
            except StatementFailed:  # the connection has logged it
                await trio.sleep(1)
                self._changed.set()


def _is_overrunning(slot: Slot, now: float) -> bool:
    # A process is killed instead. Behind the shield are plugins, whose handler has ended.
    is_handler = slot.route.handler.runner != "process" and not slot.cleanup_scope.shield
    return is_handler and now - slot.asked_at >= TIME_TO_OBEY


def _stuck_at(slot: Slot) -> float:
    return slot.timed_out_at + max(slot.route.handler.timeout, LEAST_OVERRUN)
