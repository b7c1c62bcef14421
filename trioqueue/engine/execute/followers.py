"""Prefetched jobs of an ordered queue, which must wait for the one before them."""

from collections import deque
from collections.abc import Iterable

from trioqueue.model.attempt import Attempt


class Followers:
    """Holds a key's further jobs until the database has the end of the one before.

    So a quick job costs its key one commit, not a claim's as well, and a crash never runs a job
    again after its successor.
    """

    def __init__(self) -> None:
        # By the id of the job that they wait for. The lease thread takes from it too, so a row of
        # followers is only changed while it is out of here.
        self._behind: dict[int, deque[Attempt]] = {}

    def __bool__(self) -> bool:
        return bool(self._behind)

    def hold(self, attempts: Iterable[Attempt]) -> list[Attempt]:
        """Keeps all of a claim's jobs but the first of each key. Gives those, which may start."""
        firsts: list[Attempt] = []
        by_key: dict[str, deque[Attempt]] = {}
        for attempt in attempts:
            if attempt.key is None:
                firsts.append(attempt)
            elif (row := by_key.get(attempt.key)) is None:
                firsts.append(attempt)
                by_key[attempt.key] = deque([attempt])
            else:
                row[-1].has_follower = True
                row.append(attempt)
        self._behind.update({row.popleft().id: row for row in by_key.values() if len(row) > 1})
        return firsts

    def next_after(self, ended: Attempt) -> Attempt | None:
        if (row := self._behind.pop(ended.id, None)) is None:
            return None
        follower = row.popleft()
        if row:
            self._behind[follower.id] = row
        return follower

    def take_behind(self, attempt: Attempt) -> Iterable[Attempt]:
        return self._behind.pop(attempt.id, ())

    def take_all(self, expired_by: float) -> list[Attempt]:
        """Safe from any thread."""
        taken: list[Attempt] = []
        for id, row in self._behind.copy().items():
            if any(first.claim.expires_at <= expired_by for first in tuple(row)[:1]):
                taken += self._behind.pop(id, ())
        return taken

    def held(self) -> list[Attempt]:
        return [attempt for row in self._behind.copy().values() for attempt in row]
