"""One queue in one process: the claimed jobs that wait for a slot, and the slots' count."""

import math
from collections import deque
from collections.abc import Callable, Sequence

import trio

from trioqueue.engine.execute.followers import Followers
from trioqueue.engine.execute.prefetch import PrefetchEstimator
from trioqueue.model.attempt import Attempt


class QueueBuffer:
    """Holds claimed jobs until one of `concurrency` slots takes them, and says when to claim more.

    It calls `on_room` whenever it has room for more.
    """

    def __init__(self, name: str, concurrency: int, on_room: Callable[[], None]) -> None:
        self.name = name
        self.concurrency = concurrency
        # How many jobs have ever started.
        self.starts = 0
        # The lease thread takes from it too, so every change must be one atomic call.
        self.waiting: deque[Attempt] = deque()
        self.followers = Followers()
        self.idle_slots = trio.lowlevel.ParkingLot()
        self._on_room = on_room
        self._slots = 0
        self._busy = 0
        self._prefetch = PrefetchEstimator()
        # More are wanted once the waiting jobs are down to this.
        self._refill_at = 0

    @property
    def free(self) -> int:
        """How many more jobs would start at once."""
        return max(self.concurrency - self._busy - len(self.waiting), 0)

    @property
    def is_idle(self) -> bool:
        return not (self._busy or self.waiting or self.followers)

    def wanted(self, now: float, most_prefetched: int) -> int:
        """How many jobs to claim now, so that the next batch arrives while the last is worked."""
        if len(self.waiting) > self._refill_at:
            return 0
        self._refill_at = self._prefetch.estimate(now, self.concurrency, most_prefetched)
        return self.free + self._refill_at

    def add(self, attempts: Sequence[Attempt], *, first: bool = False) -> int:
        """Returns how many new slots must be started for them."""
        if first:
            self.waiting.extendleft(reversed(attempts))
        else:
            self.waiting.extend(attempts)
        unserved = len(attempts) - len(self.idle_slots.unpark(count=len(attempts)))
        new_slots = min(unserved, self.concurrency - self._slots)
        self._slots += new_slots
        return new_slots

    def take(self) -> Attempt | None:
        try:
            return self.waiting.popleft()
        except IndexError:
            return None

    def put_back(self, attempt: Attempt) -> None:
        self.waiting.appendleft(attempt)

    def take_all(self, expired_by: float = math.inf) -> list[Attempt]:
        """Removes the jobs that wait for a slot or a predecessor. Safe from any thread."""
        taken = self.followers.take_all(expired_by)
        try:
            while self.waiting[0].claim.expires_at <= expired_by:
                taken.append(self.waiting.popleft())
        except IndexError:
            pass
        return taken

    def count_start(self) -> None:
        self._busy += 1
        self.starts += 1

    def count_end(self, duration: float) -> None:
        self._busy -= 1
        self._prefetch.count(duration)
        if len(self.waiting) <= self._refill_at:
            self._on_room()

    def count_release(self) -> None:
        """A job that was taken will not start after all."""
        self._on_room()
