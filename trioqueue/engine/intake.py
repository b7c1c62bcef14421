"""What to ask the database for, for one lane."""

import math
from collections.abc import Sequence

from trioqueue.engine.cursor import Cursor, QueueReport
from trioqueue.engine.lane import Lane
from trioqueue.engine.thread_room import ThreadRoom
from trioqueue.model.job import Row

Request = dict[str, object]


class Intake:
    def __init__(self, lane: Lane, kinds: Sequence[str], thread_room: ThreadRoom) -> None:
        self._thread_room = thread_room
        self.lane = lane
        self.is_limited = False
        self._thread_kinds = [kind for kind in kinds if kind in thread_room.kinds]
        self._loop_kinds = [kind for kind in kinds if kind not in thread_room.kinds]
        self._for_all = self._asking = Cursor(list(kinds))
        # While every thread is taken, the other kinds go on by a cursor of their own.
        self._for_loop = Cursor(self._loop_kinds) if self._thread_kinds else self._for_all
        # Under a rate, starts count as late as they could be until the database hears of them.
        self._owes_word_of_starts = False
        # An urgent job may be among them, so they do not wait for a free slot.
        self._has_unpromoted = False

    def announce(self) -> None:
        self._for_all.announce()
        self._for_loop.announce()

    def look_at(self, when: float) -> None:
        self._for_all.look_at = self._for_loop.look_at = when

    def next_look(self, now: float, threads: int) -> float:
        """When `request` may have something to ask, other than by a slot coming free."""
        later = [c.look_at for c in (self._for_all, self._cursor(threads)) if c.look_at > now]
        return min(later, default=math.inf)

    def request(self, now: float, threads: int) -> Request | None:
        lane, cursor = self.lane, self._cursor(threads)
        wanted = lane.wanted(now) if cursor.look_at <= now else 0
        if self._thread_kinds and cursor is self._for_all and not threads:
            wanted = 0
        all_started = not lane.buffer
        if (
            not wanted
            and not (self._owes_word_of_starts and all_started)
            and not self._has_unpromoted
        ):
            return None
        self._asking = cursor
        return cursor.begin(now) | {
            "queue": lane.name,
            "wanted": wanted,
            "free": lane.free,
            "thread_kinds": self._thread_kinds or None,
            "threads": threads,
            "all_started": all_started,
        }

    def answered(self, report: QueueReport, last: Row | None, now: float, took: float) -> None:
        self._asking.end(report, last, now, took)
        self.is_limited, self.lane.never_ahead = report.limited, report.never_ahead
        self._has_unpromoted = report.unpromoted
        if not report.missed_turn:
            claimed = last is not None or report.suspect is not None
            self._owes_word_of_starts = report.rated and (claimed or bool(self.lane.buffer))
        if last is not None:
            self.lane.job_bytes = report.job_bytes

    def refused(self, retry_at: float) -> None:
        self._owes_word_of_starts = self._has_unpromoted = False
        self.look_at(retry_at)

    def _cursor(self, threads: int) -> Cursor:
        overtakes = self._loop_kinds and not threads and self._thread_room.is_full
        return self._for_loop if overtakes else self._for_all
