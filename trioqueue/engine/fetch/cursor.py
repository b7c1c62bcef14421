"""When to look at a queue next, and from where in its order. No I/O."""

import math
from collections.abc import Iterator
from typing import Any

from trioqueue.model.checks import MAX_INT
from trioqueue.store.claims import Opaque, Position, QueueReport

HEAD = Position(-MAX_INT - 1, 0.0, 0)

# Late commits and better priorities lie before the cursor, and must be found within a second.
_LONGEST_BETWEEN_RESCANS = 0.75
# From the head, a claim walks over dead index entries; spend about a tenth of the time on that.
_RESCAN_SHARE = 0.1
# What the SQL remembers through the cursor is worked out afresh this often, in case it has missed a
# change that was made by hand.
_FORGET_EVERY = 60.0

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
        #: Whether the latest claim was to start from the head, rather than from `position`.
        self.is_rescan = True
        # As `claim_request` in the SQL takes them. An empty survey starts a new one.
        self.bookmark: Opaque = None
        self.survey: Opaque = {}
        self.floors: Opaque = None
        self._forget_at = math.inf
        self._rescan_at = 0.0
        self._follow_ups: Iterator[float] = iter(())
        self._is_notified = False
        #: Whether the latest claim was made because of a notification.
        self.was_notified = False
        self._unannounced: int | None = None
        self._unannounced_at = -math.inf

    def forget(self) -> None:
        """Nothing that it has been told is to be relied on."""
        self.bookmark, self._forget_at = None, math.inf
        self.survey = None if self.survey is None else {}

    def notify(self) -> None:
        """There may be new jobs."""
        self.look_at, self._is_notified = 0.0, True

    def rewind(self) -> None:
        """There is a job that it may have passed."""
        self.look_at = self._rescan_at = 0.0

    def postpone(self, until: float) -> None:
        self.look_at = until

    def begin(self, now: float) -> None:
        """A claim is about to start."""
        self.look_at = math.inf
        self.was_notified, self._is_notified = self._is_notified, False
        self.is_rescan = now >= self._rescan_at or self.position is HEAD
        if now >= self._forget_at:
            self.forget()
        self._forget_at = min(self._forget_at, now + _FORGET_EVERY)

    def as_request(self) -> dict[str, Any]:
        """The fields of that claim's `ClaimRequest` that it gives."""
        return {
            "after_priority": self.position.priority,
            "after_run_at": self.position.run_at,
            "after_id": self.position.id,
            "is_rescan": self.is_rescan,
            "bookmark": self.bookmark,
            "survey": self.survey if self.is_rescan else None,
            "floors": None if self.is_rescan else self.floors,
        }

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
        self.bookmark = report.bookmark or self.bookmark
        is_surveying = False
        if (surveyed := report.surveyed) is not None:
            self.survey, self.floors = surveyed.survey, surveyed.floors
            is_surveying = not surveyed.is_done
        if report.is_crowded and self.survey is None:
            self.survey = {}
        from_head = self.is_rescan and not is_surveying
        if from_head:
            self._rescan_at = now + min(took / _RESCAN_SHARE, _LONGEST_BETWEEN_RESCANS)
        if report.is_searching and not is_surveying:
            # Going back to the head now could keep it from ever getting past those jobs.
            self._rescan_at = now + _LONGEST_BETWEEN_RESCANS
        self.position = report.position or last or (HEAD if from_head else self.position)
        if report.more or is_surveying:
            return 0.0
        wait = next(self._follow_ups, math.inf)
        if report.held_back:
            wait = min(wait, max(_WHEN_HELD_BACK, took / _RESCAN_SHARE))
        return wait if from_head else min(wait, self._rescan_at - now)
