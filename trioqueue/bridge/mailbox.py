"""Carries callbacks to another thread's loop, with one wake-up for all that pile up."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress


class Mailbox:
    """The callbacks on their way to one loop. `wake` has that loop call a function."""

    def __init__(self, wake: Callable[[Callable[[], None]], object]) -> None:
        self._wake = wake
        self._callbacks: deque[Callable[[], None]] = deque()
        self._awake = False

    def post(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)
        self.send()

    def hold(self, callback: Callable[[], None]) -> None:
        """It may wait until someone calls `send`."""
        self._callbacks.append(callback)

    def send(self) -> None:
        if self._callbacks and not self._awake:
            self._awake = True
            with suppress(RuntimeError):  # that loop has ended
                self._wake(self._deliver)

    def _deliver(self) -> None:
        self._awake = False  # first, so that a post which this pass misses wakes the loop again
        for _ in range(len(self._callbacks)):
            self._callbacks.popleft()()
