"""Claims jobs, for all of a process's queues in one statement."""

import itertools
import math
from collections.abc import Sequence
from time import monotonic
from typing import Any, cast

import msgspec
import trio

from trioqueue.engine.cursor import Cursor
from trioqueue.engine.executor import Executor
from trioqueue.engine.handback import Handback
from trioqueue.engine.lane import Lane
from trioqueue.engine.lease import Lease
from trioqueue.engine.observers import Observers
from trioqueue.engine.recorder import Recorder
from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.job import Claim, Host, Job, Row
from trioqueue.store.link import Link, LinkFailed
from trioqueue.store.rows import json_text

_PAUSE_WHEN_REFUSED = 0.05
# Slots that the lease thread has left without jobs cannot wake the fetcher.
_LONGEST_SLEEP_WHEN_FULL = 0.25


class QueueReport(msgspec.Struct):
    """The row that follows a queue's jobs."""

    now: float
    more: bool
    due_in: float | None
    job_bytes: int
    suspect: int | None


_decode_report = msgspec.json.Decoder(QueueReport).decode


class Fetcher:
    def __init__(
        self,
        *,
        lanes: Sequence[Lane],
        link: Link,
        host: Host,
        lease: Lease,
        handback: Handback,
        executor: Executor,
        recorder: Recorder,
        observers: Observers,
        wakeup: Wakeup,
        poll_interval: float,
    ) -> None:
        self._lanes = lanes
        self._cursors = {lane.name: Cursor() for lane in lanes}
        self._link = link
        self._host = host
        self._lease = lease
        self._handback = handback
        self._executor = executor
        self._recorder = recorder
        self._observers = observers
        self._wakeup = wakeup
        self._poll_interval = poll_interval
        self._numbers = itertools.count(1)
        # A job that has crashed three times. One at a time, so that a crash has one culprit.
        self._suspect: Job[Any] | None = None
        self._stopping = False
        self.stopped = trio.Event()

    def announce(self, queue: str | None = None) -> None:
        """There may be new jobs in this queue, or in any."""
        if queue is None:
            for cursor in self._cursors.values():
                cursor.announce()
        elif queue in self._cursors:
            self._cursors[queue].announce()
        else:
            return
        self._wakeup.set()

    def on_saved(self) -> None:
        if self._suspect is not None and self._suspect._is_settled:
            self._suspect = None
            self.announce()
        self._wakeup.set()

    def stop(self) -> None:
        self._stopping = True
        self._wakeup.set()

    async def run(self) -> None:
        poll_at = 0.0
        while not self._stopping:
            now = monotonic()
            if now >= poll_at:
                poll_at = now + self._poll_interval
                self.on_saved()
                for cursor in self._cursors.values():
                    cursor.look_at = 0.0
            wake_at, wanted = poll_at if self._lanes else math.inf, {}
            for lane in self._lanes:
                if (look_at := self._cursors[lane.name].look_at) > now:
                    wake_at = min(wake_at, look_at)
                elif count := self._room(lane, now):
                    wanted[lane] = count
                elif lane.buffer:
                    wake_at = min(wake_at, now + _LONGEST_SLEEP_WHEN_FULL)
            if wanted:
                await self._claim(wanted, now)
            else:
                await self._wakeup.wait(until=wake_at)
        self.stopped.set()

    def _room(self, lane: Lane, now: float) -> int:
        if self._recorder.is_behind(lane.concurrency + 2 * lane.most_ahead):
            return 0
        return lane.wanted(now)

    async def _claim(self, wanted: dict[Lane, int], began: float) -> None:
        worker, number = self._lease.worker, next(self._numbers)
        requests = [self._request(lane, count, began) for lane, count in wanted.items()]
        params = [worker, number, json_text(requests), self._suspect is None]
        self._handback.expect(worker, number)
        try:
            rows = await self._link.run("claim_jobs", params)
        except LinkFailed as failure:
            rows = []
            if failure.was_sent:
                self._handback.give_up()
        if self._handback.received() and rows and worker == self._lease.worker:
            self._deliver(list(wanted), cast("list[Row]", rows), worker, number, began)
        else:
            for lane in wanted:
                self._cursors[lane.name].look_at = monotonic() + _PAUSE_WHEN_REFUSED

    def _request(self, lane: Lane, count: int, now: float) -> dict[str, object]:
        priority, run_at, id = self._cursors[lane.name].begin(now)
        return {
            "queue": lane.name,
            "kinds": lane.kinds,
            "wanted": count,
            "after_priority": priority,
            "after_run_at": run_at,
            "after_id": id,
        }

    def _deliver(
        self, lanes: list[Lane], rows: list[Row], worker: int, number: int, began: float
    ) -> None:
        now, start = monotonic(), 0
        ids: list[int | None] = [row[0] for row in rows]
        for lane in lanes:
            end = ids.index(None, start)
            report = _decode_report(rows[end][9] or "")
            claim = Claim(self._host, lane.name, worker, number, report.now, now)
            jobs: list[Job[Any]] = [Job(row, claim) for row in rows[start:end]]
            if self._observers.wants_metrics:
                self._observers.measure("fetch.duration", now - began, lane.name)
                self._observers.measure("fetch.count", len(jobs), lane.name)
            if report.suspect is not None:
                self._suspect = jobs.pop(ids.index(report.suspect, start) - start)
                self._executor.deliver(lane, [self._suspect], first=True)
            last = jobs[-1]._row if jobs else None
            self._cursors[lane.name].end(last, report.more, report.due_in, now, now - began)
            if jobs:
                lane.job_bytes = report.job_bytes
                self._executor.deliver(lane, jobs)
            start = end + 1
