"""Tells the database which jobs are running, so that a crash is charged to no others."""

from collections.abc import Callable
from time import monotonic

from trioqueue.model.attempt import Attempt
from trioqueue.store import suspects
from trioqueue.store.rows import Queryable

# Jobs that are quicker than this never cause a report.
_WORTH_REPORTING_AFTER = 0.05
_MOST_IDS_A_SECOND = 5000


class StartReporter:
    """Samples `running` on the lease thread, so that starting a job costs nothing more.

    `running` gives each running attempt with its start, by the monotonic clock.
    """

    def __init__(self, running: Callable[[], list[tuple[Attempt, float]]]) -> None:
        self._running = running
        self._reported: set[tuple[int, int]] = set()
        self._next_at = 0.0

    async def check(self, db: Queryable, worker: int) -> None:
        if (now := monotonic()) < self._next_at:
            return
        starts = {each.token: at for each, at in self._running() if each.claim.worker == worker}
        if any(
            starts[token] < now - _WORTH_REPORTING_AFTER for token in starts.keys() - self._reported
        ):
            await suspects.report_starts(db, worker, [id for _, id in starts])
            self._reported, self._next_at = set(starts), now + len(starts) / _MOST_IDS_A_SECOND
