"""Claims jobs, for all of a process's queues in one statement."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Protocol

import trio

from trioqueue.engine.execute.executor import Executor
from trioqueue.engine.fetch.peers import Peers
from trioqueue.engine.fetch.planner import ClaimPlanner, Room
from trioqueue.engine.fetch.releaser import StaleClaimReleaser
from trioqueue.engine.fetch.suspects import SuspectPlanner
from trioqueue.engine.record.activity import ActivityCounter
from trioqueue.engine.record.observers import Observers
from trioqueue.engine.record.recorder import Recorder
from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.attempt import Claim
from trioqueue.model.outcomes import AttemptOutcome
from trioqueue.store import claims, suspects
from trioqueue.store.claims import Claimed, ClaimRequest, QueueReport
from trioqueue.store.connection.reconnecting import ReconnectingConnection, StatementFailed

# A claimed job that has not started by then goes back, so that it does within a second.
_STALE_AFTER = 0.6
_SLOW_REPLY = 1.0
_PAUSE_WHEN_REFUSED = 0.05
# Slots that the lease thread has left without jobs cannot wake the fetcher.
_LONGEST_SLEEP_WHEN_FULL = 0.25

# While a handler keeps blocking the loop, each pass of the loop takes about as long as a claim did.
# A reply is read, and then its jobs start, within this many passes each.
_PASSES = 5
_SHORTEST_STALL, _LONGEST_STALL = 0.1, 60.0


class LeaseView(Protocol):
    """What the fetcher reads of the lease."""

    @property
    def worker(self) -> int: ...

    @property
    def is_healthy(self) -> bool: ...


class Fetcher:
    """Claims whenever a planner has a request, with one claim in flight at a time."""

    def __init__(
        self,
        *,
        planners: Iterable[ClaimPlanner],
        suspects: SuspectPlanner,
        connection: ReconnectingConnection,
        poll_interval: float,
        lease: LeaseView,
        releaser: StaleClaimReleaser,
        executor: Executor,
        recorder: Recorder,
        observers: Observers,
        activity: ActivityCounter,
        wakeup: Wakeup,
        peers: Peers,
    ) -> None:
        self._planners = {planner.buffer.name: planner for planner in planners}
        self._suspects = suspects
        self._connection = connection
        self._poll_interval = poll_interval
        self._lease = lease
        self._releaser = releaser
        self._executor = executor
        self._recorder = recorder
        self._observers = observers
        self._activity = activity
        self._wakeup = wakeup
        self._peers = peers
        #: The number of the last claim that is no longer awaited.
        self.answered_through = 0
        self.stopped = trio.Event()
        self._stopping = self._needs_room = False
        # How long a pass of the loop takes, once that has cost a claim all its jobs. Usually 0.
        self._stall = 0.0
        self._starts_at_delivery: int | None = None

    def notify(self, queue: str | None = None) -> None:
        """There may be new jobs in this queue, or in any."""
        if queue is None:
            for planner in self._planners.values():
                planner.notify()
        elif queue in self._planners:
            self._planners[queue].notify()
        else:
            return
        self._wakeup.set()

    def on_room(self) -> None:
        """A slot has come free."""
        if self._needs_room:
            self._wakeup.set()

    def on_suspects(self) -> None:
        self._suspects.notify()
        self._wakeup.set()

    def on_saved(self, outcomes: Sequence[AttemptOutcome] = ()) -> None:
        if any(planner.is_limited for planner in self._planners.values()):
            for queue in {
                each.attempt.claim.queue for each in outcomes if not each.attempt.has_follower
            }:
                if self._planners[queue].is_limited:
                    self._planners[queue].look_at(0.0)
        self._wakeup.set()

    def stop(self) -> None:
        self._stopping = True
        self._wakeup.set()

    async def run(self) -> None:
        polled_at = -math.inf if self._planners else math.inf
        while not self._stopping:
            if monotonic() >= self._suspects.list_at:
                await self._list_suspects()
                if self._stopping:
                    break
            now = monotonic()
            interval = self._peers.poll_interval(self._poll_interval)
            if now >= polled_at + interval:
                polled_at = now
                self.on_saved()
                for planner in self._planners.values():
                    planner.look_at(0.0)
            room = self._room(now)
            requests, wake_at = self._requests(now, room)
            self._needs_room = any(planner.needs_room(now) for planner in self._planners.values())
            if any(planner.is_behind(now, room) for planner in self._planners.values()):
                await self._peers.overloaded(self._connection)
            if not requests:
                await self._wakeup.wait(until=min(wake_at, polled_at + interval))
            elif not (await self._recorder.can_save() and await self._claim(requests, room)):
                for request in requests:
                    self._planners[request.queue].refused(monotonic() + _PAUSE_WHEN_REFUSED)
                await self._peers.overloaded(self._connection)
        await self._peers.leaving(self._connection)
        self.stopped.set()

    async def _list_suspects(self) -> None:
        waiting = []
        self._suspects.begin_listing()
        with suppress(StatementFailed):  # the lease's next renewal asks again
            waiting = await suspects.waiting(self._connection, self._lease.worker)
        self._suspects.listed(waiting, monotonic())

    def _room(self, now: float) -> Room:
        capacities, may_prefetch = self._executor.capacities, not self._stall
        offer = self._suspects.offer(now, lambda: self._executor.is_idle and self._recorder.is_idle)
        for queue in offer.renewed:
            self._planners[queue].rewind()
        most = min((planner.most_prefetched for planner in self._planners.values()), default=0)
        wanted = {
            name: each.wanted(now, most * (may_prefetch and each.kinds.isdisjoint(offer.kinds)))
            for name, each in capacities.items()
        }
        return Room(
            capacities=wanted,
            full=frozenset(
                name for name in wanted if not wanted[name] and capacities[name].is_full
            ),
            may_prefetch=may_prefetch,
            start_within=2 * (_SLOW_REPLY + _PASSES * self._stall),
            suspects=offer,
        )

    def _requests(self, now: float, room: Room) -> tuple[list[ClaimRequest], float]:
        """What to ask for now, and when to think again if that is nothing."""
        requests, wake_at = [], self._suspects.next_look(now)
        for planner in self._planners.values():
            most_unsaved = planner.buffer.concurrency + 2 * planner.most_prefetched
            if self._recorder.is_behind(most_unsaved):
                self._recorder.save_now()
            elif asked := planner.request(now, room):
                requests.append(asked)
                continue
            wake_at = min(wake_at, planner.next_look(now))
            if planner.buffer.waiting:
                wake_at = min(wake_at, now + _LONGEST_SLEEP_WHEN_FULL)
        if room.capacities and requests:
            # Queues take turns at having the first pick of the runners.
            self._planners[requests[0].queue] = self._planners.pop(requests[0].queue)
        return requests, wake_at

    async def _claim(self, requests: list[ClaimRequest], room: Room) -> bool:
        """False if it was refused, or lost."""
        worker, number = self._lease.worker, self.answered_through + 1
        began, patience = monotonic(), _PASSES * self._stall

        def make_claim(request: ClaimRequest, report: QueueReport) -> Claim:
            now = monotonic()
            # A slow reply may have outlived its rate reservation or our lease, so release its jobs.
            is_slow = now - began > _SLOW_REPLY + patience
            is_late = is_slow and (report.rated or not self._lease.is_healthy)
            return Claim(
                queue=request.queue,
                worker=worker,
                number=number,
                claimed_at=report.now,
                expires_at=began if is_late else now + _STALE_AFTER + patience,
                is_urgent=report.limited or request.suspects is not None,
            )

        self._releaser.expect(worker, number, began + _STALE_AFTER + patience)
        try:
            answers = await claims.claim(
                self._connection,
                worker,
                number,
                requests,
                room.capacities,
                make_claim=make_claim,
            )
        except StatementFailed as failure:
            answers = []
            if failure.was_sent and not failure.is_permanent:
                self._releaser.give_up()
        if self._observers.wants_events:
            await self._recorder.catch_up(each.id for part in answers for each in part.attempts)
        self.answered_through = number
        stands, took = self._releaser.received(), monotonic() - began
        if not self._connection.has_failed:
            self._measure_stall(stands, took)
        if not (stands and answers and worker == self._lease.worker):
            return False
        self._recorder.set_awaited(answers[0].report.awaited)
        for request, claimed in zip(requests, answers, strict=True):
            self._deliver(self._planners[request.queue], claimed, took)
        if any(claimed.report.more for claimed in answers):
            await self._peers.overloaded(self._connection)
        return True

    def _measure_stall(self, stands: bool, took: float) -> None:
        """If every claim went back because the loop is slow, no other job would ever start."""
        buffers = [planner.buffer for planner in self._planners.values()]
        none_started = self._starts_at_delivery == self._starts() and all(
            not buffer.waiting for buffer in buffers
        )
        self._starts_at_delivery = None
        if self._stall or not stands or none_started:
            stall = min(max(took, self._stall / 2), _LONGEST_STALL)
            self._stall = stall if stall >= _SHORTEST_STALL else 0.0

    def _starts(self) -> int:
        return sum(planner.buffer.starts for planner in self._planners.values())

    def _deliver(self, planner: ClaimPlanner, claimed: Claimed, took: float) -> None:
        buffer, report, attempts = planner.buffer, claimed.report, claimed.attempts
        if self._observers.wants_metrics:
            self._observers.measure("fetch.duration", took, buffer.name)
            self._observers.measure("fetch.count", len(attempts), buffer.name)
        if attempts and self._starts_at_delivery is None:
            self._starts_at_delivery = self._starts()
        self._suspects.answered(buffer.name, claimed, monotonic())
        waited = None
        if attempts:
            waited = report.now - max(attempts[0].run_at, attempts[0].created_at)
            self._activity.count_wait(buffer.name, waited)
            self._executor.deliver(buffer, attempts, ordered=report.ordered)
        # Under a limit, a job's wait says nothing of the listeners.
        waited = 0.0 if waited and report.limited else waited
        self._peers.claimed(was_woken=planner.was_notified, waited=waited)
        planner.answered(claimed, monotonic(), took)
