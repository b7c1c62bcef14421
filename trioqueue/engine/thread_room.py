"""Shares the threads for `def` handlers among a process's queues."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from trioqueue.engine.lane import Lane
from trioqueue.engine.pace import Pace


class ThreadRoom:
    def __init__(self, size: int, kinds: Collection[str], lanes: Sequence[Lane]) -> None:
        self.kinds = frozenset(kinds)
        self._size = size
        self._lanes = lanes
        self._busy = 0
        self._pace = Pace()

    @property
    def is_full(self) -> bool:
        return self._busy == self._size

    def wanted(self, now: float) -> int:
        """How many jobs of these kinds to claim now."""
        if not self.kinds or not self._lanes:
            return 0
        waiting = sum(job.kind in self.kinds for lane in self._lanes for job in tuple(lane.buffer))
        if waiting > self._pace.ahead // 2:
            return 0
        self._pace.estimate(now, self._size, min(lane.most_ahead for lane in self._lanes))
        return max(self._size - self._busy + self._pace.ahead - waiting, 0)

    def take(self, lane: Lane) -> bool:
        """For a job that has just left `lane`'s buffer."""
        if self.is_full:
            return False
        self._busy += 1
        # Slots that found every thread taken may have work now.
        with suppress(IndexError):
            if lane.buffer[0].kind not in self.kinds:
                lane.parked.unpark_all()
            elif not self.is_full:
                lane.parked.unpark()
        return True

    def give_back(self, lane: Lane, duration: float) -> None:
        self._busy -= 1
        self._pace.finished += 1
        self._pace.busy_seconds += duration
        for other in self._lanes:
            if other.buffer and other is not lane:
                other.parked.unpark()
