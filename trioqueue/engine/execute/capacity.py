"""Shares a runner that can take only so many jobs at once among a process's queues."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from operator import attrgetter

from trioqueue.engine.execute.buffer import QueueBuffer
from trioqueue.engine.execute.prefetch import PrefetchEstimator


class RunnerCapacity:
    """Counts the jobs of `kinds` that are running, and says how many more to claim.

    `is_sole` means that the process has no other kinds.
    """

    def __init__(
        self,
        size: int,
        kinds: Collection[str],
        buffers: Sequence[QueueBuffer],
        *,
        is_sole: bool = False,
    ) -> None:
        self._is_sole = is_sole
        self.kinds = frozenset(kinds)
        self.size = self.usual_size = size
        self._buffers = buffers
        self._busy = 0
        self._prefetch = PrefetchEstimator()

    @property
    def is_full(self) -> bool:
        return self._busy >= self.size

    def set_extra(self, extra: int) -> None:
        """Room for that many more than usual, in place of jobs that are stuck."""
        self.size = self.usual_size + extra
        for buffer in self._buffers:
            if buffer.waiting:
                buffer.idle_slots.unpark()

    def wanted(self, now: float, most_prefetched: int) -> int:
        waiting = sum(map(self._count_waiting, self._buffers))
        if waiting > self._prefetch.size // 2:
            return 0
        prefetched = self._prefetch.estimate(now, self.size, most_prefetched)
        return max(self.size - self._busy + prefetched - waiting, 0)

    def _count_waiting(self, buffer: QueueBuffer) -> int:
        if self._is_sole:
            return len(buffer.waiting)
        return sum(map(self.kinds.__contains__, map(attrgetter("kind"), tuple(buffer.waiting))))

    def take(self, buffer: QueueBuffer) -> bool:
        """For a job that has just left `buffer`. False if it must go back and wait."""
        if self.is_full:
            return False
        self._busy += 1
        # Slots that stopped at this job, because the runner was full, may have work behind it.
        with suppress(IndexError):
            if buffer.waiting[0].kind not in self.kinds:
                buffer.idle_slots.unpark_all()
            elif not self.is_full:
                buffer.idle_slots.unpark()
        return True

    def give_back(self, buffer: QueueBuffer, duration: float) -> None:
        self._busy -= 1
        self._prefetch.count(duration)
        for other in self._buffers:
            if other.waiting and other is not buffer:
                other.idle_slots.unpark()
