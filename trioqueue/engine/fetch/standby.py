"""Which of several identical workers listen for new jobs. No I/O.

If all of them do, each job wakes them all, and all but one claim in vain. So a worker that keeps
being woken for nothing stands by: it only polls, and listens for a call for help. The one that
leads never stands by, and calls for help as soon as it cannot keep up. The lead passes to a less
loaded worker only once that one has taken it.
"""

import enum
import math

# So many wake-ups for nothing between two renewals of the lease show that others have it in hand.
_VAIN_WAKEUPS = 3
# For how long a worker goes on listening after it was needed.
_STAY = 2.0
_CALL_EVERY = 0.5
# A successor takes the lead at its next renewal.
_HANDOVER = 1.5
# PostgreSQL wakes every session that listens, on whatever channel, so only this many workers do.
_MOST_ON_CALL = 8
# A poll that finds a job which has waited this long shows that the listeners are not enough.
_LATE = 0.1
# A job that a frozen or dead listener was woken for must start within a second.
LONGEST_POLL = 0.8


class Attention(enum.IntEnum):
    """What a worker listens for."""

    NOTHING = 0
    # Calls for help, cancellations and pauses.
    CONTROL = 1
    JOBS = 2


class Standby:
    """One worker's place among its peers: the live workers that handle exactly what it does."""

    def __init__(self) -> None:
        self.attention = Attention.JOBS
        self._has_peers = False
        self._vain_wakeups = 0
        self._needed_at = -math.inf
        self._led_at = -math.inf
        self._called_at = -math.inf

    def claimed(self, now: float, *, was_woken: bool, waited: float | None) -> None:
        """`waited` is how long the claim's first job had been due, or None if it found none."""
        if waited is None:
            self._vain_wakeups += was_woken
        elif waited > _LATE:
            self.step_in(now)

    def step_in(self, now: float) -> None:
        self.attention, self._needed_at = Attention.JOBS, now

    def ranked(self, now: float, rank: int, peers: int, *, leads: bool, is_idle: bool) -> None:
        """At each renewal. `rank` is how many of its `peers` are less loaded."""
        is_spare = self.attention < Attention.JOBS or self._vain_wakeups >= _VAIN_WAKEUPS
        self._has_peers, self._vain_wakeups = peers > 0, 0
        if leads:
            self.attention, self._led_at = Attention.JOBS, now
        elif is_spare and now - self._needed_at > _STAY:
            is_on_call = rank < _MOST_ON_CALL or not is_idle
            self.attention = Attention.CONTROL if is_on_call else Attention.NOTHING

    def must_call_for_help(self, now: float, *, is_leaving: bool = False) -> bool:
        """Ask when it cannot keep up. True means that it should, and counts as having done so."""
        is_relied_on = now - self._led_at < _HANDOVER and now - self._called_at >= _CALL_EVERY
        if not (self._has_peers and (is_leaving or is_relied_on)):
            return False
        self._called_at = now
        return True
