"""One queue in one process: the jobs that wait for a slot, and how many more to claim."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import trio

from trioqueue.model.job import Job

# A claimed job that has not started by then goes back, so that it does within a second.
STALE_AFTER = 0.6

# Claim ahead what the slots get through in this long: nothing, then, if a job takes longer.
_HORIZON = 0.1
_MOST_JOBS_AHEAD = 2000
_MOST_BYTES_AHEAD = 8 * 2**20
_SHORTEST_SAMPLE = 0.002


class Lane:
    def __init__(self, name: str, concurrency: int, kinds: Sequence[str]) -> None:
        self.name = name
        self.concurrency = concurrency
        self.kinds = kinds
        # The lease thread takes from it too, so every change must be one atomic call.
        self.buffer: deque[Job[Any]] = deque()
        self.slots = 0
        self.busy = 0
        self.parked = trio.lowlevel.ParkingLot()
        # Slots wake the fetcher once the buffer is down to this.
        self.refill_at = 0
        self.job_bytes = 0
        # Since the last estimate.
        self.finished = 0
        self.busy_seconds = 0.0
        self._estimated_at = -math.inf
        self._ahead = 0

    @property
    def most_ahead(self) -> int:
        return min(_MOST_JOBS_AHEAD, _MOST_BYTES_AHEAD // max(self.job_bytes, 1))

    def wanted(self, now: float) -> int:
        """How many jobs to claim now."""
        if len(self.buffer) > self.refill_at:
            return 0
        self._estimate(now)
        return max(self.concurrency - self.busy + self._ahead - len(self.buffer), 0)

    def _estimate(self, now: float) -> None:
        elapsed = now - self._estimated_at
        if elapsed < _SHORTEST_SAMPLE or (not self.finished and elapsed < _HORIZON):
            return
        if self.busy_seconds >= self.finished * _HORIZON:
            self._ahead = 0
        else:
            # Jobs that finish in a burst overstate the first rate; jobs that block, the second.
            rate = self.finished / max(elapsed, self.busy_seconds / self.concurrency)
            self._ahead = min(int(rate * _HORIZON), self.most_ahead)
        self.refill_at = self._ahead // 2
        self.finished, self.busy_seconds, self._estimated_at = 0, 0.0, now

    def take_waiting(self, received_before: float = math.inf) -> list[Job[Any]]:
        """Removes buffered jobs, oldest first. Safe from any thread."""
        taken = []
        try:
            while self.buffer[0]._claim.received_at < received_before:
                taken.append(self.buffer.popleft())
        except IndexError:
            pass
        return taken
