"""`app.queues`: pausing, resuming and counting."""

import math
from collections import Counter
from typing import Any

from trioqueue.app.api import Api
from trioqueue.model.checks import check_stored_name
from trioqueue.model.durations import Duration, to_seconds
from trioqueue.model.errors import InvalidJob
from trioqueue.model.omitted import OMITTED
from trioqueue.model.operations import Activity
from trioqueue.model.queues import QueueStats
from trioqueue.store import queues

# Past this many jobs of a queue in one state, the count is estimated from a sample.
_EXACT_UP_TO = 10_000
# As `record_activity` keeps them.
_PERIODS = (5, 60, 900)
_MOST_PERIODS = 120


class Queues(Api):
    """Any queue in the database, whether or not this app works it."""

    async def pause(self, name: str, *, conn: object = None) -> None:
        """No process starts this queue's jobs until `resume`. Running ones finish."""
        await queues.set_paused(self._writer(conn), _checked(name), paused=True)

    async def resume(self, name: str, *, conn: object = None) -> None:
        """Undo `pause`."""
        await queues.set_paused(self._writer(conn), _checked(name), paused=False)

    async def stats(self, *, conn: object = OMITTED) -> dict[str, QueueStats]:
        """By name, every queue that has jobs, a worker or stored settings."""
        db = self._reader(conn)
        found = await queues.counts(db, _EXACT_UP_TO + 1)
        counts = {queue.name: queue.counts | {"available": queue.available} for queue in found}
        sampled: Counter[tuple[str, str]] = Counter()
        if any(map(_is_cut_short, counts.values())):
            for sample in await queues.sampled_counts(db):
                sampled[sample.queue, sample.state] += round(sample.jobs)
        stats = {}
        for queue in found:
            name = queue.name
            fields: dict[str, Any] = (queue.stored or queues.StoredQueue(name=name)).as_stats()
            for state, count in counts[name].items():
                fields[state] = max(count, sampled[name, state]) if count > _EXACT_UP_TO else count
            stats[name] = QueueStats(
                estimated=_is_cut_short(counts[name]),
                oldest_due_age=queue.oldest_due_age,
                unhandled=queue.unhandled or {},
                **fields,
            )
        return stats

    async def activity(
        self, window: Duration = 600, queue: str | None = None, *, conn: object = OMITTED
    ) -> list[Activity]:
        """What workers did in the last `window`, up to 30 hours, in at most 120 even periods."""
        span = to_seconds(window, "window", InvalidJob, zero=False)
        seconds = next((period for period in _PERIODS if span <= _MOST_PERIODS * period), None)
        if seconds is None:
            raise InvalidJob(f"window must be 30 hours or less, not {span:g} s")
        name = None if queue is None else _checked(queue)
        return await queues.activity(self._reader(conn), seconds, math.ceil(span / seconds), name)


def _checked(name: str) -> str:
    return check_stored_name(name, "queue", InvalidJob)


def _is_cut_short(counts: dict[str, int]) -> bool:
    return any(count > _EXACT_UP_TO for count in counts.values())
