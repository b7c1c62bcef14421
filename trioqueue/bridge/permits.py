"""A semaphore that trio, asyncio and blocking callers share, served in order."""

import math
import threading
from collections import OrderedDict

from trioqueue.bridge.loops import Flag


class Permits:
    def __init__(self, count: int) -> None:
        self.free = count
        self._lock = threading.Lock()
        self._waiters: OrderedDict[Flag, None] = OrderedDict()

    async def take(self, timeout: float = math.inf) -> bool:
        """Whether one came within `timeout` seconds."""
        with self._lock:
            if self.free:
                self.free -= 1
                return True
            turn = Flag()
            self._waiters[turn] = None
        try:
            return await turn.wait(timeout) or not self._withdraw(turn)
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
