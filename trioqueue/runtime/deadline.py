"""The shutdown deadline, which may move closer, and the cleanup phases that move with it."""

import math
from collections.abc import Awaitable, Callable

import trio

Moment = Callable[[], float]

# What a cleanup step gets if a blocked loop made it start after its phase should end.
_LATE_START_SECONDS = 0.5
# How long before the end of a phase a slow step stops holding up those after it.
_RESERVE_SECONDS = 0.5


class Deadline:
    """When work in flight must have finished. Moving it closer shortens the waits under way."""

    def __init__(self) -> None:
        self.at = math.inf
        self._waits: dict[trio.CancelScope, Moment] = {}

    def no_later_than(self, at: float) -> None:
        self.at = min(self.at, at)
        for scope, moment in self._waits.items():
            scope.deadline = moment()

    async def wait(self, until: Moment, wait: Callable[[], Awaitable[object]]) -> None:
        """Await `wait()`, giving up at `until()`, which is asked again if the deadline moves."""
        with trio.CancelScope(deadline=until()) as scope:
            self._waits[scope] = until
            try:
                await wait()
            finally:
                del self._waits[scope]


class Phase:
    """A series of cleanup steps that starts now, and must end `after` seconds past the deadline."""

    def __init__(self, deadline: Deadline, *, after: float, length: float) -> None:
        self._deadline = deadline
        self._after = after
        self._earliest_end = trio.current_time() + min(length, _LATE_START_SECONDS)
        self._reserve = min(length / 4, _RESERVE_SECONDS)

    def end(self) -> float:
        return max(self._deadline.at + self._after, self._earliest_end)

    def step_deadline(self) -> Moment:
        """When a step that starts now must let the next one start. It always leaves some time."""
        start = trio.current_time()
        return lambda: max(self.end() - self._reserve, (start + self.end()) / 2)
