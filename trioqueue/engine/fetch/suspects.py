"""Which of the jobs that may be killing their processes to run now. No I/O.

`store/functions/05_suspicion.sql` decides how suspect each is. Claims take them in the queue's
usual order and within its limits, but only those that an `Offer` names.
"""

import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence

import attrs

from trioqueue.engine.execute.buffer import QueueBuffer
from trioqueue.engine.execute.capacity import RunnerCapacity
from trioqueue.model.attempt import Attempt
from trioqueue.store.claims import Claimed
from trioqueue.store.suspects import Suspect

logger = logging.getLogger("trioqueue")

_LIST_EVERY = 0.25
# Suspects start this far apart, so that one which kills at once is the last that was claimed.
_GAP = 0.005
# A larger crowd starts in batches.
_MOST_CLAIMS_FOR_A_CROWD = 128
_PASSED_OVER_FOR = 1.0
_FIRST_PATIENCE = 2.0
# Other jobs have the process for this many times as long as a lone suspect has just had it.
_REST = 3


@attrs.frozen(kw_only=True)
class Offer:
    """What the next claim may do about suspects."""

    # By queue, those that it may take.
    ids: Mapping[str, Sequence[int]] = attrs.Factory(dict)
    # By queue, the most jobs of any sort that it may take.
    most: Mapping[str, int] = attrs.Factory(dict)
    # Their runners must not prefetch, since a suspect's claim stands for its start.
    kinds: frozenset[str] = frozenset()
    # The queues with a suspect that was not on offer before, which their cursors may have passed.
    renewed: frozenset[str] = frozenset()


_NO_OFFER = Offer()


@attrs.frozen
class _Started:
    """A suspect that this process has claimed."""

    suspect: Suspect
    attempt: Attempt
    at: float

    @property
    def until(self) -> float:
        return self.at + self.suspect.watched_for


class SuspectPlanner:
    """Offers as many suspects as may run together, and empties the process for one that may not.

    Other jobs take whatever slots are left. Emptying has a quarter of the process's time at most.
    """

    def __init__(self, buffers: Sequence[QueueBuffer], runners: Collection[RunnerCapacity]) -> None:
        #: When to read the waiting suspects again.
        self.list_at = 0.0 if buffers else math.inf
        self._buffers = {buffer.name: buffer for buffer in buffers}
        self._runners = runners
        self._waiting: dict[int, Suspect] = {}
        self._offer = _NO_OFFER
        self._watched: list[_Started] = []
        self._latest: _Started | None = None
        self._gap_until = 0.0
        # Queues in which other jobs come first, or a limit holds the suspects up. Claims of one job
        # at a time would only slow those.
        self._unhurried: set[str] = set()
        # By queue and key, until when its suspects leave their turn to others.
        self._passed_over: dict[tuple[str, str | None], float] = {}
        # Since when it has claimed nothing else, for the sake of a suspect that runs alone.
        self._reserved_at: float | None = None
        self._patience = _FIRST_PATIENCE
        self._rest_until = 0.0
        self._has_other_work = True

    def notify(self) -> None:
        """There may be suspects."""
        if self._buffers:
            self.list_at = 0.0

    def begin_listing(self) -> None:
        """News that comes from now on needs another."""
        self.list_at = math.inf

    def listed(self, suspects: Sequence[Suspect], now: float) -> None:
        self._unhurried -= {each.queue for each in suspects if each.id not in self._waiting}
        self._waiting = {each.id: each for each in suspects}
        if suspects:
            self.list_at = min(self.list_at, now + _LIST_EVERY)

    def next_look(self, now: float) -> float:
        """When the offer may change, other than by a job's end."""
        if not (self._waiting or self._watched):
            return self.list_at
        times = self._gap_until, *(each.until for each in self._watched)
        return min([self.list_at, *(at for at in times if at > now)])

    def offer(self, now: float, is_idle: Callable[[], bool]) -> Offer:
        """`is_idle` says whether the process holds no job."""
        before = self._offer
        if not (self._waiting or self._watched) and before is _NO_OFFER:
            return before
        self._watched = [s for s in self._watched if now < s.until and not s.attempt.is_settled]
        self._passed_over = {key: at for key, at in self._passed_over.items() if now < at}
        offer = self._offer_alone(now, is_idle()) or self._offer_together(now)
        if renewed := {q for q, ids in offer.ids.items() if set(ids) - set(before.ids.get(q, ()))}:
            offer = attrs.evolve(offer, renewed=frozenset(renewed))
        self._offer = offer
        return offer

    def answered(self, queue: str, claimed: Claimed, now: float) -> None:
        """Takes in one queue's answer to the latest offer."""
        if not self._waiting or claimed.report.missed_turn:
            return
        offered = {id: self._waiting[id] for id in self._offer.ids.get(queue, ())}
        taken = [attempt for attempt in claimed.attempts if attempt.id in offered]
        if claimed.attempts or not claimed.report.more:
            self._has_other_work = bool(claimed.attempts)
        for attempt in taken:
            self._latest = _Started(self._waiting.pop(attempt.id), attempt, now)
            self._watched.append(self._latest)
        if taken:
            self._gap_until = now + _GAP
            self._unhurried.discard(queue)
        elif offered and self._offer.most.get(queue) != 0:
            self._unhurried.add(queue)
            last = claimed.attempts[-1].priority if claimed.attempts else math.inf
            for each in offered.values():
                if each.runs_alone or not claimed.report.more or each.priority <= last:
                    self._passed_over[queue, each.key] = now + _PASSED_OVER_FOR

    def _is_passed_over(self, suspect: Suspect) -> bool:
        return (suspect.queue, suspect.key) in self._passed_over

    def _offer_alone(self, now: float, is_idle: bool) -> Offer | None:
        """None unless the process is given over to one suspect."""
        nothing = dict.fromkeys(self._buffers, 0)
        if any(each.suspect.runs_alone for each in self._watched):
            return Offer(most=nothing)
        if self._latest is not None and self._latest.suspect.runs_alone:
            self._latest = None
            self._end_reservation(now)
        first = next((s for s in self._waiting.values() if not self._is_passed_over(s)), None)
        is_rested = now >= self._rest_until
        if first is None or not first.runs_alone:
            self._end_reservation(now)
            return None
        if not (
            (is_rested or not self._has_other_work) if is_idle else is_rested and first.may_drain
        ):
            self._end_reservation(now)
            return None

        if self._reserved_at is None:
            self._reserved_at = now
        if is_idle:
            return Offer(ids={first.queue: [first.id]}, most=nothing | {first.queue: 1})
        if now < self._reserved_at + self._patience:
            return Offer(most=nothing)
        self._end_reservation(now)
        logger.warning(
            "job %d (%s) may be killing its processes, so it must run alone, but the other jobs "
            "here did not end within %g s; this process waits twice as long for them in %.0f s",
            first.id,
            first.kind,
            self._patience,
            self._rest_until - now,
        )
        self._patience *= 2
        return None

    def _end_reservation(self, now: float) -> None:
        if self._reserved_at is not None:
            self._rest_until = now + _REST * (now - self._reserved_at)
            self._reserved_at = None

    def _offer_together(self, now: float) -> Offer:
        chosen, left_out = self._choose()
        is_starting = self._is_starting(now)
        most: dict[str, int] = {}
        kinds: set[str] = set()
        for queue, suspect in left_out.items():
            # So few run at once here that nothing is gained by letting later jobs pass it.
            if (buffer := self._buffers[queue]).concurrency <= (suspect.at_once or 0):
                taken = sum(each.suspect.queue == queue for each in self._watched)
                most[queue] = max(min(buffer.free, buffer.concurrency - taken), 0)
        for queue in chosen.keys() - self._unhurried:
            batch = math.ceil(chosen[queue][0].crowd / _MOST_CLAIMS_FOR_A_CROWD)
            most[queue] = 0 if is_starting else min(batch, self._buffers[queue].free)
            kinds |= {each.kind for each in chosen[queue]}
        ids = {queue: [each.id for each in suspects] for queue, suspects in chosen.items()}
        return Offer(ids=ids, most=most, kinds=frozenset(kinds)) if ids or most else _NO_OFFER

    def _choose(self) -> tuple[dict[str, list[Suspect]], dict[str, Suspect]]:
        """By queue: those that may all start now, and the first that may not."""
        full_kinds = {kind for each in self._runners if each.is_full for kind in each.kinds}

        def is_held_up(suspect: Suspect) -> bool:
            buffer = self._buffers[suspect.queue]
            is_full = not buffer.free or suspect.kind in full_kinds
            return self._is_passed_over(suspect) or (is_full and not buffer.waiting)

        limits = [each.suspect.at_once for each in self._watched if each.suspect.at_once]
        count, limit = len(limits), min(limits, default=math.inf)
        chosen: dict[str, list[Suspect]] = {}
        left_out: dict[str, Suspect] = {}
        for suspect in sorted(self._waiting.values(), key=is_held_up):
            if suspect.runs_alone:
                continue
            if suspect.at_once is not None:
                # One that does not fit keeps out those behind it, or it might never fit.
                count, limit = count + 1, min(limit, suspect.at_once)
                if count > limit:
                    left_out.setdefault(suspect.queue, suspect)
                    continue
            chosen.setdefault(suspect.queue, []).append(suspect)
        return chosen, left_out

    def _is_starting(self, now: float) -> bool:
        """Whether the latest suspect has yet to get through its first moment."""
        if (latest := self._latest) is None or latest.attempt.is_settled:
            return False
        if latest.attempt in tuple(self._buffers[latest.suspect.queue].waiting):
            self._gap_until = now + _GAP
        return now < self._gap_until
