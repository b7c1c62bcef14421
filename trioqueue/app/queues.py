"""`app.queues`: pausing, resuming and counting."""

import math
from collections import Counter
from typing import Any

from trioqueue.app.face import Face
from trioqueue.model.checks import check_stored_name
from trioqueue.model.durations import Duration, to_seconds
from trioqueue.model.errors import InvalidJob
from trioqueue.model.operations import Activity
from trioqueue.model.queues import QueueStats, stored_settings

# Past this many jobs of a queue in one state, the count is estimated from a sample.
_EXACT_UP_TO = 10_000
# As `record_activity` keeps them.
_PERIODS = (5, 60, 900)
_MOST_PERIODS = 120


class Queues(Face):
    async def pause(self, name: str) -> None:
        """No process starts this queue's jobs until `resume`. Running ones finish."""
        await self._query("set_paused", [check_stored_name(name, "queue", InvalidJob), True])

    async def resume(self, name: str) -> None:
        """Undo `pause`."""
        await self._query("set_paused", [check_stored_name(name, "queue", InvalidJob), False])

    async def stats(self) -> dict[str, QueueStats]:
        """By name, every queue that has jobs, a worker or stored settings."""
        rows = await self._query("queue_stats", {"most": _EXACT_UP_TO + 1})
        counts = {name: {**by_state, "available": due} for name, _, by_state, due, *_ in rows}
        sampled: Counter[tuple[str, str]] = Counter()
        if any(map(_is_cut_short, counts.values())):
            for name, state, jobs in await self._query("sample_states"):
                sampled[name, state] += round(jobs)
        stats = {}
        for name, row, _, _, age, unhandled in rows:
            fields = stored_settings(row) if row else {}
            for state, count in counts[name].items():
                fields[state] = max(count, sampled[name, state]) if count > _EXACT_UP_TO else count
            stats[name] = QueueStats(
                name=name,
                estimated=_is_cut_short(counts[name]),
                oldest_due_age=age,
                unhandled=unhandled or {},
                **fields,
            )
        return stats

    async def activity(self, window: Duration = 600, queue: str | None = None) -> list[Activity]:
        """What workers did in the last `window`, up to 30 hours, in at most 120 even periods."""
        span = to_seconds(window, "window", InvalidJob, zero=False)
        seconds = next((period for period in _PERIODS if span <= _MOST_PERIODS * period), None)
        if seconds is None:
            raise InvalidJob(f"window must be 30 hours or less, not {span:g} s")
        name = None if queue is None else check_stored_name(queue, "queue", InvalidJob)
        params = {"seconds": seconds, "periods": math.ceil(span / seconds), "queue": name}
        rows = await self._query("activity", params)
        return [Activity(start, seconds, *counts) for start, *counts in rows]


def _is_cut_short(counts: dict[str, Any]) -> bool:
    return any(count > _EXACT_UP_TO for count in counts.values())
