"""What to ask the database for, for one queue. No I/O."""

import math
from collections.abc import Mapping, Sequence

import attrs

from trioqueue.engine.execute.buffer import QueueBuffer
from trioqueue.engine.fetch.cursor import Cursor
from trioqueue.engine.fetch.suspects import Offer
from trioqueue.store.claims import Claimed, ClaimRequest

_MOST_JOBS_PREFETCHED = 2000
_MOST_BYTES_PREFETCHED = 4 * 2**20


@attrs.frozen(kw_only=True)
class Room:
    """What the process as a whole can take, at the moment of a claim."""

    # How many jobs to claim for each runner that has a capacity.
    capacities: Mapping[str, int] = attrs.Factory(dict)
    # Those of them that are running all the jobs they can, and want none prefetched.
    full: frozenset[str] = frozenset()
    may_prefetch: bool = True
    # The most seconds from the claim to the start of its jobs.
    start_within: float = 2.0
    suspects: Offer = attrs.Factory(Offer)


class ClaimPlanner:
    """Turns a buffer's room into a request, and learns from each answer.

    `runners` gives, by kind, the name of its runner if that has a capacity.
    """

    def __init__(
        self, buffer: QueueBuffer, kinds: Sequence[str], runners: Mapping[str, str]
    ) -> None:
        self.buffer = buffer
        self.is_limited = False
        self._kinds = kinds
        self._runners = {kind: runners[kind] for kind in kinds if kind in runners}
        self._bounded = frozenset(self._runners.values())
        # By the runners left out: while some are full, the other kinds go on past their jobs.
        self._cursors: dict[frozenset[str], Cursor] = {frozenset(): Cursor()}
        self._asking = self._cursors[frozenset()]
        self._job_bytes = 0
        # Under some limits, a job that waits here would keep another process from running one.
        self._forbids_prefetch = False
        # Under a rate, starts count as late as they could be until the database hears of them.
        self._must_confirm_starts = False
        # An urgent job may be among them, so promoting them does not wait for a free slot.
        self._has_unpromoted = False

    @property
    def most_prefetched(self) -> int:
        return min(_MOST_JOBS_PREFETCHED, _MOST_BYTES_PREFETCHED // max(self._job_bytes, 1))

    def notify(self) -> None:
        for cursor in self._cursors.values():
            cursor.notify()

    def rewind(self) -> None:
        for cursor in self._cursors.values():
            cursor.rewind()

    def look_at(self, when: float) -> None:
        for cursor in self._cursors.values():
            cursor.postpone(when)

    @property
    def was_notified(self) -> bool:
        """Whether its latest request was made because of a notification."""
        return self._asking.was_notified

    def is_behind(self, now: float, room: Room) -> bool:
        """Whether there may be jobs that it cannot ask for, once the last ones have started."""
        is_starting = self.buffer.waiting and self.buffer.free and all(room.capacities.values())
        return self._cursors[frozenset()].look_at <= now and not is_starting

    def needs_room(self, now: float) -> bool:
        """Whether a slot that comes free could give it something to ask."""
        is_due = any(cursor.look_at <= now for cursor in self._cursors.values())
        return is_due or self._must_confirm_starts

    def next_look(self, now: float) -> float:
        """When `request` may have something to ask, other than by a slot coming free."""
        later = [cursor.look_at for cursor in self._cursors.values() if cursor.look_at > now]
        return min(later, default=math.inf)

    def request(self, now: float, room: Room) -> ClaimRequest | None:
        buffer, left_out = self.buffer, self._left_out(room)
        if (cursor := self._cursors.get(left_out)) is None:
            cursor = self._cursors[left_out] = Cursor()
        wanted = 0
        if cursor.look_at <= now and all(
            room.capacities[name] for name in self._bounded - left_out
        ):
            may_prefetch = room.may_prefetch and not self._forbids_prefetch
            wanted = buffer.wanted(now, self.most_prefetched if may_prefetch else 0)
            wanted = min(wanted, room.suspects.most.get(buffer.name, wanted))
        all_started = not buffer.waiting
        if not (wanted or (self._must_confirm_starts and all_started) or self._has_unpromoted):
            return None

        self._asking = cursor
        cursor.begin(now)
        kinds = self._kinds_without(left_out)
        runners = {self._runners.get(kind) for kind in kinds} if self._runners else {None}
        return ClaimRequest(
            queue=buffer.name,
            kinds=kinds,
            suspects=room.suspects.ids.get(buffer.name),
            wanted=wanted,
            free=buffer.free,
            runners=self._runners if runners != {None} else None,
            sole_runner=runners.pop() if len(runners) == 1 else None,
            all_started=all_started,
            start_within=room.start_within,
            **cursor.as_request(),
        )

    def answered(self, claimed: Claimed, now: float, took: float) -> None:
        """After its jobs have been delivered."""
        report, last = claimed.report, claimed.last_position
        if claimed.attempts:
            self._job_bytes = report.job_bytes
        self._asking.end(report, last, now, took)
        self.is_limited, self._forbids_prefetch = report.limited, report.forbids_prefetch
        self._has_unpromoted = report.unpromoted
        if not report.missed_turn:
            has_claimed = last is not None
            self._must_confirm_starts = report.rated and (has_claimed or bool(self.buffer.waiting))

    def refused(self, retry_at: float) -> None:
        self._must_confirm_starts = self._has_unpromoted = False
        self.look_at(retry_at)
        for cursor in self._cursors.values():
            cursor.forget()  # a failover may have undone what it has seen

    def _left_out(self, room: Room) -> frozenset[str]:
        full = self._bounded & room.full
        return full if full and self._kinds_without(full) else frozenset()

    def _kinds_without(self, runners: frozenset[str]) -> Sequence[str]:
        if not runners:
            return self._kinds
        return [kind for kind in self._kinds if self._runners.get(kind) not in runners]
