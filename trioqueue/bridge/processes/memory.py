"""The resident memory of a child and of what it has started."""

import math
from contextlib import suppress

import psutil
import trio

_CHILD_EVERY = 0.025
# Finding them means reading about every process of the machine.
_DESCENDANTS_EVERY = 0.5


class MemoryGauge:
    """Measures one child, given its id and its keeper's."""

    def __init__(self, pid: int, keeper: int) -> None:
        self._pid = pid
        self._keeper = keeper
        self._child: psutil.Process | None = None
        self._of_descendants = 0
        self._counted_at = -math.inf

    def of_child(self) -> int:
        """In bytes. Nothing if it has ended."""
        try:
            self._child = self._child or psutil.Process(self._pid)
            return self._child.memory_info().rss
        except psutil.Error:
            return 0

    async def next_reading(self) -> int:
        """Waits a little, and measures the child with its descendants."""
        await trio.sleep(_CHILD_EVERY)
        if trio.current_time() - self._counted_at > _DESCENDANTS_EVERY:
            self._of_descendants = await trio.to_thread.run_sync(
                self._count_descendants, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
            )
            self._counted_at = trio.current_time()
        return self.of_child() + self._of_descendants

    def forget_descendants(self) -> None:
        """Those of one job must not count against the next."""
        self._of_descendants = 0

    def _count_descendants(self) -> int:
        total = 0
        with suppress(psutil.Error):
            for process in psutil.Process(self._keeper).children(recursive=True):
                if process.pid != self._pid:
                    with suppress(psutil.Error):
                        # Only its own pages: a fork shares most of the child's.
                        total += process.memory_full_info().uss
        return total
