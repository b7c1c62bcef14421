"""Claims jobs, for all of a process's queues in one statement."""

import math
from collections.abc import Iterable, Sequence
from time import monotonic
from typing import Any, cast

import msgspec
import trio

from trioqueue.engine.cursor import QueueReport
from trioqueue.engine.executor import Executor
from trioqueue.engine.handback import Handback
from trioqueue.engine.host import JobHost
from trioqueue.engine.intake import Intake, Request
from trioqueue.engine.lease import Lease
from trioqueue.engine.recorder import Recorder
from trioqueue.engine.saving import Outcome
from trioqueue.engine.tally import Tally
from trioqueue.engine.thread_room import ThreadRoom
from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.job import Claim, Job, Row
from trioqueue.store.link import Link, LinkFailed
from trioqueue.store.rows import json_text

_PAUSE_WHEN_REFUSED = 0.05
_SLOW_REPLY = 1.0
# Slots that the lease thread has left without jobs cannot wake the fetcher.
_LONGEST_SLEEP_WHEN_FULL = 0.25

_decode_report = msgspec.json.Decoder(QueueReport).decode


class Fetcher:
    def __init__(
        self,
        *,
        intakes: Iterable[Intake],
        link: Link,
        host: JobHost,
        lease: Lease,
        handback: Handback,
        executor: Executor,
        recorder: Recorder,
        thread_room: ThreadRoom,
        wakeup: Wakeup,
        tally: Tally,
    ) -> None:
        self._intakes = {intake.lane.name: intake for intake in intakes}
        self._link = link
        self._host = host
        self._lease = lease
        self._handback = handback
        self._executor = executor
        self._recorder = recorder
        self._thread_room = thread_room
        self._wakeup = wakeup
        self._tally = tally
        # The number of the last claim that is no longer awaited.
        self.answered_through = 0
        # A job that has crashed three times. One at a time, so that a crash has one culprit.
        self._suspect: Job[Any] | None = None
        self._stopping = False
        self.stopped = trio.Event()

    def announce(self, queue: str | None = None) -> None:
        """There may be new jobs in this queue, or in any."""
        if queue is None:
            for intake in self._intakes.values():
                intake.announce()
        elif queue in self._intakes:
            self._intakes[queue].announce()
        else:
            return
        self._wakeup.set()

    def on_saved(self, outcomes: Sequence[Outcome] = ()) -> None:
        if self._suspect is not None and self._suspect._is_settled:
            self._suspect = None
            self.announce()
        if any(intake.is_limited for intake in self._intakes.values()):
            for queue in {outcome[0]._claim.queue for outcome in outcomes}:
                if self._intakes[queue].is_limited:
                    self._intakes[queue].look_at(0.0)
        self._wakeup.set()

    def stop(self) -> None:
        self._stopping = True
        self._wakeup.set()

    async def run(self) -> None:
        poll_at = 0.0 if self._intakes else math.inf
        while not self._stopping:
            now = monotonic()
            if now >= poll_at:
                poll_at = now + self._host.settings.poll_interval
                self.on_saved()
                for intake in self._intakes.values():
                    intake.look_at(0.0)
            requests, wake_at = self._requests(now)
            if requests:
                await self._claim(requests, now)
            else:
                await self._wakeup.wait(until=min(wake_at, poll_at))
        self.stopped.set()

    def _requests(self, now: float) -> tuple[dict[Intake, Request], float]:
        """What to ask for now, and when to think again if that is nothing."""
        requests, wake_at = {}, math.inf
        threads = self._thread_room.wanted(now)
        for intake in self._intakes.values():
            lane = intake.lane
            is_behind = self._recorder.is_behind(lane.concurrency + 2 * lane.most_ahead)
            if is_behind or (request := intake.request(now, threads)) is None:
                wake_at = min(wake_at, intake.next_look(now, threads))
                if lane.buffer:
                    wake_at = min(wake_at, now + _LONGEST_SLEEP_WHEN_FULL)
                continue
            requests[intake] = request
        if threads and requests:
            # Queues take turns at having the first pick of the threads.
            first = next(iter(requests)).lane.name
            self._intakes[first] = self._intakes.pop(first)
        return requests, wake_at

    async def _claim(self, requests: dict[Intake, Request], began: float) -> None:
        worker, number = self._lease.worker, self.answered_through + 1
        params = [worker, number, json_text(list(requests.values())), self._suspect is None]
        self._handback.expect(worker, number)
        try:
            rows = await self._link.run("claim_jobs", params)
        except LinkFailed as failure:
            rows = []
            if failure.was_sent and not failure.is_permanent:
                self._handback.give_up()
        if self._host.observers.wants_events:
            await self._recorder.catch_up(row[0] for row in rows)
        self.answered_through = number
        if self._handback.received() and rows and worker == self._lease.worker:
            self._deliver(requests, cast("list[Row]", rows), worker, number, began)
        else:
            for intake in requests:
                intake.refused(monotonic() + _PAUSE_WHEN_REFUSED)

    def _deliver(
        self, intakes: Iterable[Intake], rows: list[Row], worker: int, number: int, began: float
    ) -> None:
        now, start, observers = monotonic(), 0, self._host.observers
        ids: list[int | None] = [row[0] for row in rows]
        for intake in intakes:
            lane, end = intake.lane, ids.index(None, start)
            report = _decode_report(rows[end][9] or "")
            # Held up for that long, its booking or its lease may be over: its jobs go back.
            is_late = now - began > _SLOW_REPLY and (report.rated or not self._lease.is_healthy)
            claim = Claim(
                self._host, lane.name, worker, number, report.now, began if is_late else now
            )
            jobs: list[Job[Any]] = [Job(row, claim) for row in rows[start:end]]
            if observers.wants_metrics:
                observers.measure("fetch.duration", now - began, lane.name)
                observers.measure("fetch.count", len(jobs), lane.name)
            if report.suspect is not None:
                self._suspect = jobs.pop(ids.index(report.suspect, start) - start)
                self._executor.deliver(lane, [self._suspect], first=True)
            intake.answered(report, jobs[-1]._row if jobs else None, now, now - began)
            if jobs:
                first = jobs[0]._row
                self._tally.count_wait(lane.name, report.now - max(first[6], first[7]))
                self._executor.deliver(lane, jobs)
            start = end + 1
