"""Wakes one task of the same loop. Cheap enough to set once per job."""

import math
import time

import trio


class Wakeup:
    """An event that is clear again after each wait."""

    __slots__ = ("_is_set", "_lot")

    def __init__(self) -> None:
        self._is_set = False
        self._lot = trio.lowlevel.ParkingLot()

    def set(self) -> None:
        if not self._is_set:
            self._is_set = True
            self._lot.unpark_all()

    async def wait(self, until: float = math.inf) -> None:
        """Until it is set, or the monotonic clock reaches `until`. Then it is clear again."""
        if self._is_set:
            await trio.lowlevel.checkpoint()
        elif until == math.inf:
            await self._lot.park()
        else:
            with trio.move_on_after(max(until - time.monotonic(), 0)):
                await self._lot.park()
        self._is_set = False
