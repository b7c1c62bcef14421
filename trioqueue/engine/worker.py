"""The job engine of one run, as a service of the runtime. Only wiring lives here."""

import logging
import os
import socket
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

import trio

from trioqueue.bridge.asyncio_loop import AsyncioLoop
from trioqueue.bridge.threads import Threads
from trioqueue.bridge.trio_thread import run_on_own_thread
from trioqueue.engine.config import WorkerConfig
from trioqueue.engine.context import RunContext
from trioqueue.engine.execute.buffer import QueueBuffer
from trioqueue.engine.execute.deadlocks import DeadlockMonitor
from trioqueue.engine.execute.executor import Executor
from trioqueue.engine.execute.overruns import OverrunMonitor
from trioqueue.engine.execute.runners import make_runners
from trioqueue.engine.execute.slot import CancelReason
from trioqueue.engine.fetch.fetcher import Fetcher
from trioqueue.engine.fetch.notifications import PING_EVERY, NotificationReceiver
from trioqueue.engine.fetch.peers import Peers
from trioqueue.engine.fetch.planner import ClaimPlanner
from trioqueue.engine.fetch.releaser import StaleClaimReleaser
from trioqueue.engine.fetch.suspects import SuspectPlanner
from trioqueue.engine.maintenance import housekeeping
from trioqueue.engine.maintenance.lease import Lease, renewal_interval
from trioqueue.engine.maintenance.scheduler import Scheduler
from trioqueue.engine.maintenance.starts import StartReporter
from trioqueue.engine.maintenance.unhandled import warn_of_unhandled
from trioqueue.engine.produce.inserter import Inserter
from trioqueue.engine.record.activity import ActivityCounter
from trioqueue.engine.record.notifier import OutcomeNotifier
from trioqueue.engine.record.observers import Observers
from trioqueue.engine.record.recorder import Recorder
from trioqueue.engine.record.waiting import JobWaiter
from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.outcomes import AttemptOutcome
from trioqueue.model.queues import Queue
from trioqueue.model.service import Host, InFlight
from trioqueue.store import claims, maintenance, workers
from trioqueue.store.claims import SavedStates
from trioqueue.store.connection.health import Health
from trioqueue.store.connection.reconnecting import ReconnectingConnection, StatementFailed
from trioqueue.store.rows import Queryable

logger = logging.getLogger("trioqueue")

# An interrupted handler that has not ended by then may never do so.
_UNWIND_SECONDS = 0.05
# After `flush_grace`, for a process to be forced to exit, and its children to be killed.
_EXIT_SECONDS = 5.0


class Worker:
    """Builds the engine's parts for one run, starts and stops them, and passes news on."""

    def __init__(
        self,
        context: RunContext,
        config: WorkerConfig,
        inserter: Inserter,
        observers: Observers,
        waiter: JobWaiter,
        asyncio_loop: AsyncioLoop,
        host: Host,
    ) -> None:
        registry, settings = context.registry, context.registry.settings
        self._context = context
        self._config = config
        self._settings = settings
        self._observers = observers
        self._waiter = waiter
        self._token = trio.lowlevel.current_trio_token()
        handled = {kind for kinds in config.handles.values() for kind in kinds}
        self._kinds = list({registry.handlers[name].kind: None for name in handled})
        self._must_sweep = Wakeup()
        self._has_new_shapes = Wakeup()
        self._had_cancels = self._has_retired = False

        health = Health()
        connect = partial(ReconnectingConnection, context.database, health=health)
        self._for_claims = connect("claiming jobs")
        self._for_results = connect("saving results")
        self._for_housekeeping = connect("tidying up", timeout=30.0)

        has_room = Wakeup()
        buffers = [QueueBuffer(name, n, self._on_room) for name, n in config.concurrency.items()]
        self._releaser = releaser = StaleClaimReleaser(buffers, context, self._on_loop)
        self._activity = ActivityCounter()
        self._notifier = OutcomeNotifier(
            connection=self._for_housekeeping,
            context=context,
            observers=observers,
            activity=self._activity,
            health=health,
            on_progress=has_room.set,
        )
        self._recorder = Recorder(
            connection=self._for_results,
            spare=self._for_claims,
            handlers=registry.handlers,
            notifier=self._notifier,
            on_saved=self._on_saved,
            is_watched=lambda: observers.has_streams or waiter.is_waiting,
            may_forget=settings.keep_completed == 0,
        )
        by_name = make_runners(settings, asyncio_loop, Threads())
        if config.processes is not None:
            by_name["process"] = config.processes
        self._executor = Executor(
            buffers=buffers,
            registry=registry,
            runners=by_name,
            context=context,
            observer=observers,
            record=self._recorder.record,
            was_signalled=lambda: host.was_signalled,
        )
        self._overruns = OverrunMonitor(
            executor=self._executor,
            settings=settings,
            connection=self._for_housekeeping,
            health=health,
            host=host,
            worker=lambda: self._lease.worker,
            on_room=has_room.set,
        )
        self._deadlocks = DeadlockMonitor(
            executor=self._executor,
            queues={name: config.declared.get(name, Queue()) for name in config.handles},
            runners={kind: registry.handlers[kind].runner for kind in handled},
            connection=self._for_housekeeping,
            health=health,
        )
        self._starts = StartReporter(self._executor.running)
        registration = workers.Registration(
            name=f"{socket.gethostname()}:{os.getpid()}",
            handles=config.handles,
            schedules={periodic.name: periodic.schedule for periodic in config.schedules},
            shapes=[kind.version for kind in self._kinds if kind.version],
            lease=settings.lease,
        )
        self._receiver = NotificationReceiver(
            connect("listening", timeout=PING_EVERY, listening=True), self
        )
        self._peers = Peers(registration.peer_group, self._executor, self._receiver, has_room.set)
        self._lease = Lease(
            connection=connect(
                "renewing the lease",
                timeout=min(max(settings.lease / 3, 2.0), 10.0),
                longest_pause=renewal_interval(settings.lease) / 2,
            ),
            registration=registration,
            health=health,
            holder=self,
            each_tick=self._each_tick,
        )
        self._scheduler = Scheduler(
            periodics=config.schedules,
            connection=connect("scheduling"),
            database=context.database,
            inserter=inserter,
            plugins=registry.plugins,
            lease=self._lease,
            health=health,
        )
        capacities = self._executor.capacities
        runners = {kind: name for name in capacities for kind in capacities[name].kinds}
        self._fetcher: Fetcher = Fetcher(
            planners=[ClaimPlanner(each, config.handles[each.name], runners) for each in buffers],
            suspects=SuspectPlanner(buffers, capacities.values()),
            connection=self._for_claims,
            poll_interval=settings.poll_interval,
            lease=self._lease,
            releaser=releaser,
            executor=self._executor,
            recorder=self._recorder,
            observers=observers,
            activity=self._activity,
            wakeup=has_room,
            peers=self._peers,
        )

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        with self._for_claims, self._for_results, self._for_housekeeping:
            async with trio.open_nursery() as nursery:
                await nursery.start(self._notifier.run)
                if self._config.processes is not None:
                    await nursery.start(self._config.processes.run)
                await nursery.start(self._executor.run)
                await nursery.start(
                    partial(run_on_own_thread, self._lease.run, name="trioqueue lease")
                )
                try:
                    await self._declare(nursery)
                    await nursery.start(self._scheduler.run)
                except StatementFailed as failure:
                    raise failure.at_start() from None
                nursery.start_soon(self._recorder.run)
                nursery.start_soon(self._fetcher.run)
                if self._config.handles or self._config.schedules:
                    nursery.start_soon(self._receiver.run)
                self._start_housekeeping(nursery)
                task_status.started()

    async def _declare(self, nursery: trio.Nursery) -> None:
        db, kinds = self._for_claims, self._kinds
        await self._config.declare(db)
        await workers.declare_shapes(db, kinds)
        if not self._config.handles:
            return
        await self._for_results.open()
        retention = housekeeping.retention_of(self._settings)
        await maintenance.declare_retention(db, list(self._config.handles), retention)
        self._context.learn(histories := await workers.kind_histories(db, kinds))
        nursery.start_soon(
            housekeeping.follow_histories,
            self._for_housekeeping,
            kinds,
            histories,
            self._has_new_shapes,
            lambda: self._lease.worker,
            self._context.learn,
        )

    def _start_housekeeping(self, nursery: trio.Nursery) -> None:
        db, settings, on_ended = self._for_housekeeping, self._settings, self._notifier.report_ended
        nursery.start_soon(self._activity.run, db)
        nursery.start_soon(housekeeping.prune, db, settings, list(self._config.handles))
        nursery.start_soon(housekeeping.sweep_dependencies, db, self._must_sweep, on_ended)
        nursery.start_soon(warn_of_unhandled, db, settings, lambda: self._lease.worker)
        if self._config.handles:
            nursery.start_soon(housekeeping.release_unheld, db, settings.lease, self._holdings)
            nursery.start_soon(self._overruns.run)
            nursery.start_soon(self._deadlocks.run)

    def _on_room(self) -> None:
        self._fetcher.on_room()

    def _on_saved(self, outcomes: Sequence[AttemptOutcome], states: SavedStates) -> None:
        self._executor.on_saved(outcomes, states)
        self._fetcher.on_saved(outcomes)
        if self._waiter.is_waiting:
            self._waiter.note_saved(outcome.attempt.id for outcome in outcomes)

    def _holdings(self) -> housekeeping.Holdings:
        return housekeeping.Holdings(
            worker=self._lease.worker,
            through=self._fetcher.answered_through,
            attempts=[*self._executor.held(), *self._recorder.held()],
        )

    @property
    def is_idle(self) -> bool:
        """Whether it holds no job, and has reported all that it held."""
        return self._executor.is_idle and self._recorder.is_idle and self._notifier.is_idle

    # For a supervisor. Safe from any thread.

    @property
    def lease_id(self) -> int | None:
        """None once the lease has been ended."""
        return None if self._has_retired else self._lease.worker

    @property
    def runs_lost_jobs(self) -> bool:
        return self._overruns.runs_lost_jobs

    # As a `Service`.

    def is_ready(self) -> bool:
        can_work = not (self._for_claims.has_failed or self._recorder.is_failing)
        return can_work and self._lease.is_healthy and self.stall is None

    @property
    def stall(self) -> str | None:
        """Why it is not ready, if the cause lies in this process."""
        return self._overruns.stall

    def stop_intake(self) -> None:
        self._fetcher.stop()
        self._scheduler.stop()
        self._executor.stop()
        self._recorder.hurry()

    async def drain(self) -> None:
        await self._executor.wait_stopped()

    def in_flight(self) -> list[InFlight]:
        return self._executor.in_flight()

    def interrupt(self) -> None:
        self._executor.cancel_running(CancelReason.INTERRUPTED)

    async def settle(self) -> None:
        with trio.move_on_after(_UNWIND_SECONDS):
            await self._executor.wait_stopped()
        await self._abandon_running()
        await self._executor.wait_stopped()
        await self._fetcher.stopped.wait()
        await self._recorder.flushed()
        await self._scheduler.stopped.wait()
        if not self._executor.busy_slots():
            self._has_retired = await _try_twice(self._retire)
            if not self._has_retired:
                logger.warning("could not end the lease; it will expire instead")
        await self._notifier.flushed()
        if self._config.processes is not None:
            await self._config.processes.close()

    async def _abandon_running(self) -> None:
        """So that a job which is still running when the process ends does not count as a crash."""
        worker, gone_within = self._lease.worker, self._settings.flush_grace + _EXIT_SECONDS
        if outcomes := self._executor.outcomes_if_abandoned():
            await _try_twice(
                partial(claims.abandon, self._for_claims, worker, outcomes, gone_within)
            )

    async def _retire(self) -> None:
        await self._lease.retire(self._for_claims)
        await self._activity.report(self._for_claims)

    # As a `Listener` for notifications.

    def on_jobs_available(self, queue: str | None) -> None:
        self._fetcher.notify(queue)

    def on_call_for_help(self, peer_group: str) -> None:
        self._peers.heard_call_for_help(peer_group)

    def on_paused(self, queue: str) -> None:
        self._executor.release_waiting(queue)

    def on_cancel(self, worker: int, tokens: list[tuple[int, int]]) -> None:
        if worker == self._lease.worker:
            self._executor.cancel(tokens)

    def on_leader_resigned(self) -> None:
        self._scheduler.look_again()

    def on_unreported(self) -> None:
        if self._config.handles:
            self._notifier.look_for_unreported()

    def on_suspects(self) -> None:
        self._fetcher.on_suspects()

    def on_new_shapes(self) -> None:
        self._has_new_shapes.set()

    # As a `LeaseHolder`, on the lease thread.

    @property
    def load(self) -> int:
        return self._peers.load

    async def _each_tick(self, db: Queryable) -> None:
        await self._peers.check_load(db)
        await self._releaser.check(db)
        await self._starts.check(db, self._lease.worker)

    def on_lease_lost(self, worker: int) -> None:
        self._on_loop(partial(self._executor.disown, worker))

    def on_renewed(self, renewal: workers.Renewal) -> None:
        self._on_loop(partial(self._peers.renewed, renewal))
        if renewal.must_sweep:
            self._on_loop(self._must_sweep.set)
        if renewal.must_report:
            self._on_loop(self.on_unreported)
        if renewal.has_suspects:
            self._on_loop(self.on_suspects)
        if renewal.cancels or self._had_cancels:
            tokens = claims.parse_tokens(renewal.cancels)
            self._on_loop(partial(self._executor.cancel, tokens, only_these=True))
        self._had_cancels = bool(renewal.cancels)

    def on_rescued(self, rescued: list[workers.Rescued]) -> None:
        self._on_loop(partial(self._report_crashes, rescued))

    def _report_crashes(self, rescued: list[workers.Rescued]) -> None:
        self.on_suspects()
        for queue, jobs in Counter(job.queue for job in rescued if job.had_started).items():
            self._activity.count_failed(queue, jobs)
        for queue, jobs in Counter(job.queue for job in rescued).items():
            self._observers.measure("job.crashes", jobs, queue)
        self._notifier.report_ended([job.id for job in rescued if job.state.is_final])

    def _on_loop(self, function: Callable[[], object]) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function)


async def _try_twice(statements: Callable[[], Awaitable[None]]) -> bool:
    """The first try may only find that the connection was lost."""
    for _ in range(2):
        with suppress(StatementFailed):
            await statements()
            return True
    return False
