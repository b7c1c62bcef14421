"""Counts this process's work for the charts, and reports it every few seconds."""

import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import trio

from trioqueue.engine.wakeup import Wakeup
from trioqueue.store import queues
from trioqueue.store.connection.reconnecting import StatementFailed
from trioqueue.store.rows import Queryable

# Half of the charts' shortest period, and on a steady beat, so that each period gets two reports.
_BEAT = 2.5


class ActivityCounter:
    """By queue. A count that cannot be reported is dropped: the charts are not the record."""

    def __init__(self) -> None:
        self._completed: Counter[str] = Counter()
        self._failed: Counter[str] = Counter()
        self._longest_waits: dict[str, float] = {}
        self._changed = Wakeup()

    def count_wait(self, queue: str, seconds: float) -> None:
        self._longest_waits[queue] = max(seconds, self._longest_waits.get(queue, 0.0))
        self._changed.set()

    def count_completed(self, queue_of_each: Iterable[str]) -> None:
        self._completed.update(queue_of_each)
        self._changed.set()

    def count_failed(self, queue: str, attempts: int = 1) -> None:
        self._failed[queue] += attempts
        self._changed.set()

    async def run(self, db: Queryable) -> None:
        while True:
            await self._changed.wait()
            await trio.sleep(_BEAT - (time.time() + _BEAT / 2) % _BEAT)
            await self.report(db)

    async def report(self, db: Queryable) -> None:
        reports = [
            queues.ActivityReport(
                queue=queue,
                completed=self._completed.pop(queue, 0),
                failed=self._failed.pop(queue, 0),
                longest_wait=self._longest_waits.pop(queue, 0),
            )
            for queue in {*self._completed, *self._failed, *self._longest_waits}
        ]
        if reports:
            with suppress(StatementFailed):  # the connection has logged it
                await queues.record_activity(db, reports)
