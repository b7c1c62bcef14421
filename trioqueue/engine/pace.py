"""How many jobs to claim ahead, from how fast they finish."""

import math

# Claim ahead what gets done in this long: nothing, then, if a job takes longer.
_HORIZON = 0.1
_SHORTEST_SAMPLE = 0.002


class Pace:
    __slots__ = ("_estimated_at", "ahead", "busy_seconds", "finished")

    def __init__(self) -> None:
        self.ahead = 0
        # Since the last estimate.
        self.finished = 0
        self.busy_seconds = 0.0
        self._estimated_at = -math.inf

    def estimate(self, now: float, concurrency: int, most: int) -> None:
        elapsed = now - self._estimated_at
        if elapsed < _SHORTEST_SAMPLE or (not self.finished and elapsed < _HORIZON):
            return
        if self.busy_seconds >= self.finished * _HORIZON:
            self.ahead = 0
        else:
            # Jobs that finish in a burst overstate the first rate; jobs that block, the second.
            rate = self.finished / max(elapsed, self.busy_seconds / concurrency)
            self.ahead = min(int(rate * _HORIZON), most)
        self.finished, self.busy_seconds, self._estimated_at = 0, 0.0, now
