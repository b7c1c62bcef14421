"""When to look at a queue next, and from where in its order."""

import math
from collections.abc import Iterator

import msgspec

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
# Another process may free a slot or a key without a word.
_WHEN_HELD_BACK = 0.25


class QueueReport(msgspec.Struct):
    """The row that follows a queue's jobs in the reply to a claim."""

    now: float
    due_in: float | None
    limited: bool
    rated: bool
    never_ahead: bool
    # Another process was claiming from this limited queue.
    missed_turn: bool
    # More jobs have fallen due than one claim makes available.
    unpromoted: bool
    more: bool = False
    # Jobs are due, but a limit keeps them waiting.
    held_back: bool = False
    job_bytes: int = 0
    suspect: int | None = None
    position: Position | None = None
    last_key: str | None = None
    keyless: bool = False


class Cursor:
    """For some of the kinds in one queue."""

    def __init__(self, kinds: list[str]) -> None:
        self.look_at = 0.0
        self._kinds = kinds
        self._position = _HEAD
        self._last_key: str | None = None
        self._found_keyless = False
        self._rescan_at = 0.0
        self._follow_ups: Iterator[float] = iter(())

    def announce(self) -> None:
        self.look_at = 0.0
        self._follow_ups = iter(_FOLLOW_UPS)

    def begin(self, now: float) -> dict[str, object]:
        """Its part of a claim's request."""
        self.look_at = math.inf
        if now >= self._rescan_at:
            self._position = _HEAD
        priority, run_at, id = self._position
        return {
            "kinds": self._kinds,
            "after_priority": priority,
            "after_run_at": run_at,
            "after_id": id,
            "after_key": self._last_key,
            "seek_keyless": self._found_keyless or self._position is _HEAD,
        }

    def end(self, report: QueueReport, last: Row | None, now: float, took: float) -> None:
        wait = math.inf if report.due_in is None else report.due_in
        if not report.missed_turn:
            wait = min(wait, self._advance(report, last, now, took))
        self.look_at = min(self.look_at, now + wait)

    def _advance(self, report: QueueReport, last: Row | None, now: float, took: float) -> float:
        from_head = self._position is _HEAD
        if from_head:
            self._rescan_at = now + min(took / _RESCAN_SHARE, _LONGEST_BETWEEN_RESCANS)
        if report.position is not None:
            self._position = report.position
        elif last is not None:
            self._position = (last[5], last[6], last[0])
        self._last_key, self._found_keyless = report.last_key or self._last_key, report.keyless
        if report.more:
            return 0.0
        wait = next(self._follow_ups, math.inf)
        if report.held_back:
            wait = min(wait, max(_WHEN_HELD_BACK, took / _RESCAN_SHARE))
        return wait if from_head else min(wait, self._rescan_at - now)
