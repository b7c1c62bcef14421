"""One queue in one process: the jobs that wait for a slot, and how many more to claim."""

import math
from collections import deque
from typing import Any

import trio

from trioqueue.engine.pace import Pace
from trioqueue.model.job import Job

# A claimed job that has not started by then goes back, so that it does within a second.
STALE_AFTER = 0.6

MOST_JOBS_AHEAD = 2000
_MOST_BYTES_AHEAD = 4 * 2**20


class Lane:
    def __init__(self, name: str, concurrency: int) -> None:
        self.name = name
        self.concurrency = concurrency
        # The lease thread takes from it too, so every change must be one atomic call.
        self.buffer: deque[Job[Any]] = deque()
        self.slots = 0
        self.busy = 0
        self.parked = trio.lowlevel.ParkingLot()
        self.pace = Pace()
        # Slots wake the fetcher once the buffer is down to this.
        self.refill_at = 0
        self.job_bytes = 0
        # Under some limits, a job that waits here would keep another process from running one.
        self.never_ahead = False

    @property
    def most_ahead(self) -> int:
        return min(MOST_JOBS_AHEAD, _MOST_BYTES_AHEAD // max(self.job_bytes, 1))

    @property
    def free(self) -> int:
        """How many more jobs would start at once."""
        return max(self.concurrency - self.busy - len(self.buffer), 0)

    def wanted(self, now: float) -> int:
        """How many jobs to claim now."""
        if len(self.buffer) > self.refill_at:
            return 0
        self.pace.estimate(now, self.concurrency, self.most_ahead)
        # The next batch is on its way while the last is worked.
        self.refill_at = 0 if self.never_ahead else self.pace.ahead
        return self.free + self.refill_at

    def take_waiting(self, received_before: float = math.inf) -> list[Job[Any]]:
        """Removes buffered jobs, oldest first. Safe from any thread."""
        taken = []
        try:
            while self.buffer[0]._claim.received_at < received_before:
                taken.append(self.buffer.popleft())
        except IndexError:
            pass
        return taken
