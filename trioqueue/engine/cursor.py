"""When to look at a queue next, and from where in its order."""

import math
from collections.abc import Iterator

from trioqueue.model.checks import MAX_INT
from trioqueue.model.job import Row

Position = tuple[int, float, int]

_HEAD: Position = (-MAX_INT - 1, 0.0, 0)

# Late commits and better priorities lie before the cursor, and must be found within a second.
_LONGEST_BETWEEN_RESCANS = 0.75
# From the head, a claim walks over dead index entries; spend about a tenth of the time on that.
_RESCAN_SHARE = 0.1

# A wake-up may stand for other inserts, which sent none and are about to commit.
_FOLLOW_UPS = (0.01, 0.04, 0.2)


class Cursor:
    def __init__(self) -> None:
        self.look_at = 0.0
        self._position = _HEAD
        self._rescan_at = 0.0
        self._follow_ups: Iterator[float] = iter(())

    def announce(self) -> None:
        self.look_at = 0.0
        self._follow_ups = iter(_FOLLOW_UPS)

    def begin(self, now: float) -> Position:
        self.look_at = math.inf
        if now >= self._rescan_at:
            self._position = _HEAD
        return self._position

    def end(
        self, last: Row | None, more: bool, due_in: float | None, now: float, took: float
    ) -> None:
        from_head = self._position is _HEAD
        if from_head:
            self._rescan_at = now + min(took / _RESCAN_SHARE, _LONGEST_BETWEEN_RESCANS)
        if last is not None:
            self._position = (last[5], last[6], last[0])
        if more:
            wait = 0.0
        else:
            wait = min(next(self._follow_ups, math.inf), math.inf if due_in is None else due_in)
            if not from_head:
                wait = min(wait, self._rescan_at - now)
        self.look_at = min(self.look_at, now + wait)
