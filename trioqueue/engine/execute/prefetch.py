"""How many jobs to claim before slots are free for them."""

import math

_HORIZON = 0.1
_SHORTEST_SAMPLE = 0.002


class PrefetchEstimator:
    """Aims at the jobs that finish in 0.1 s, so slow jobs are never prefetched."""

    __slots__ = ("_busy_seconds", "_estimated_at", "_finished", "size")

    def __init__(self) -> None:
        self.size = 0
        # Since the last estimate.
        self._finished = 0
        self._busy_seconds = 0.0
        self._estimated_at = -math.inf

    def count(self, duration: float) -> None:
        """A job has finished."""
        self._finished += 1
        self._busy_seconds += duration

    def estimate(self, now: float, concurrency: int, most: int) -> int:
        """Brings `size` up to date, if enough has happened to tell."""
        elapsed = now - self._estimated_at
        if elapsed >= _SHORTEST_SAMPLE and (self._finished or elapsed >= _HORIZON):
            self.size = 0
            if self._busy_seconds < self._finished * _HORIZON:
                # A burst overstates the rate by the clock, and jobs that block the loop overstate
                # the rate by their durations, so the lower counts.
                rate = self._finished / max(elapsed, self._busy_seconds / concurrency)
                self.size = int(rate * _HORIZON)
            self._finished, self._busy_seconds, self._estimated_at = 0, 0.0, now
        self.size = min(self.size, most)
        return self.size
