"""When to look at a queue next, and from where in its order. No I/O."""

import math
from collections.abc import Iterator

from trioqueue.model.checks import MAX_INT
from trioqueue.store.claims import Position, QueueReport

HEAD = Position(-MAX_INT - 1, 0.0, 0)

# Late commits and better priorities lie before the cursor, and must be found within a second.
_LONGEST_BETWEEN_RESCANS = 0.75
# From the head, a claim walks over dead index entries; spend about a tenth of the time on that.
_RESCAN_SHARE = 0.1

# One notification may stand for other inserts too, which are about to commit. So if there have
# been such inserts lately, it looks again after these pauses.
_FOLLOW_UPS = (0.01, 0.04, 0.2)
_RECENT = 0.25
# Another process may free a slot or a key without a notification.
_WHEN_HELD_BACK = 0.25


class Cursor:
    """Where the last claim stopped, so that the next skips the dead index entries before that.

    It goes back to the head now and then, for the jobs that have appeared behind it.
    """

    def __init__(self) -> None:
        self.look_at = 0.0
        self.position = HEAD
        # Where the walk over a keyed queue's keys stopped.
        self.last_key: str | None = None
        self._found_keyless = False
        self._rescan_at = 0.0
        self._follow_ups: Iterator[float] = iter(())
        self._is_notified = False
        #: Whether the latest claim was made because of a notification.
        self.was_notified = False
        self._unannounced: int | None = None
        self._unannounced_at = -math.inf

    @property
    def seeks_keyless(self) -> bool:
        return self._found_keyless or self.position is HEAD

    def notify(self) -> None:
        """There may be new jobs."""
        self.look_at, self._is_notified = 0.0, True

    def rewind(self) -> None:
        """There is a job that it may have passed."""
        self.look_at = self._rescan_at = 0.0

    def postpone(self, until: float) -> None:
        self.look_at = until

    def begin(self, now: float) -> None:
        """A claim is about to start from `position`."""
        self.look_at = math.inf
        self.was_notified, self._is_notified = self._is_notified, False
        if now >= self._rescan_at:
            self.position = HEAD

    def end(self, report: QueueReport, last: Position | None, now: float, took: float) -> None:
        """That claim has been answered. `last` is the place of its last job."""
        if report.unannounced != self._unannounced:
            self._unannounced, self._unannounced_at = report.unannounced, now
        if self.was_notified and now - self._unannounced_at < _RECENT:
            self._follow_ups = iter(_FOLLOW_UPS)
        wait = math.inf if report.due_in is None else report.due_in
        if not report.missed_turn:
            wait = min(wait, self._advance(report, last, now, took))
        self.look_at = min(self.look_at, now + wait)

    def _advance(
        self, report: QueueReport, last: Position | None, now: float, took: float
    ) -> float:
        from_head = self.position is HEAD
        if from_head:
            self._rescan_at = now + min(took / _RESCAN_SHARE, _LONGEST_BETWEEN_RESCANS)
        self.position = report.position or last or self.position
        self.last_key, self._found_keyless = report.last_key or self.last_key, report.keyless
        if report.more:
            return 0.0
        wait = next(self._follow_ups, math.inf)
        if report.held_back:
            wait = min(wait, max(_WHEN_HELD_BACK, took / _RESCAN_SHARE))
        return wait if from_head else min(wait, self._rescan_at - now)
