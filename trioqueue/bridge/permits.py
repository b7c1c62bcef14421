"""A semaphore that trio, asyncio and blocking callers share, served in order."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable

from trioqueue.bridge.loops import Flag


class Permits:
    """A count of rights, each held by one caller at a time."""

    def __init__(self, count: int) -> None:
        self.free = count
        self._lock = threading.Lock()
        self._waiters: OrderedDict[Flag, None] = OrderedDict()

    def take_nowait(self) -> bool:
        with self._lock:
            is_free = self.free > 0
            self.free -= is_free
            return is_free

    async def take(self, timeout: float = math.inf, poll: Callable[[], None] | None = None) -> bool:
        """Whether one came within `timeout` seconds.

        With `poll`, that is called each time that `timeout` passes, and the wait goes on.
        """
        with self._lock:
            if self.free:
                self.free -= 1
                return True
            turn = Flag(signal_safe=False)
            self._waiters[turn] = None
        try:
            while not await turn.wait(timeout):
                if poll is None:
                    return not self._withdraw(turn)
                poll()
            return True
        except BaseException:
            if not self._withdraw(turn):
                self.give()
            raise

    def give(self) -> None:
        with self._lock:
            if self._waiters:
                self._waiters.popitem(last=False)[0].set()
            else:
                self.free += 1

    def _withdraw(self, turn: Flag) -> bool:
        """False if it has been served after all."""
        with self._lock:
            self._waiters.pop(turn, None)
            return not turn.is_set()
