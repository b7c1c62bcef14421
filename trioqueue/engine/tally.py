"""Counts this process's work for the charts, and reports it every few seconds.

A count that cannot be reported is dropped: the charts are not the record.
"""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import trio

from trioqueue.engine.saving import Outcome
from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.outcomes import Cause
from trioqueue.store.link import Link, LinkFailed
from trioqueue.store.rows import json_text

# Half of the charts' shortest period, and on a steady beat, so that each period gets two reports.
_BEAT = 2.5


class Tally:
    def __init__(self) -> None:
        self._completed: Counter[str] = Counter()
        self._failed: Counter[str] = Counter()
        self._longest_waits: dict[str, float] = {}
        self._changed = Wakeup()

    def count_wait(self, queue: str, seconds: float) -> None:
        self._longest_waits[queue] = max(seconds, self._longest_waits.get(queue, 0.0))
        self._changed.set()

    def count_outcomes(self, outcomes: Sequence[Outcome]) -> None:
        completed = []
        for job, setback, _, _ in outcomes:
            if not job._is_settled:
                continue
            if setback is None or job._completing:
                completed.append(job._claim.queue)
            elif setback.cause is Cause.FAILED:
                self._failed[job._claim.queue] += 1
        self._completed.update(completed)
        self._changed.set()

    async def run(self, link: Link) -> None:
        while True:
            await self._changed.wait()
            await trio.sleep(_BEAT - (time.time() + _BEAT / 2) % _BEAT)
            await self.report(link)

    async def report(self, link: Link) -> None:
        tallies = [
            {
                "queue": queue,
                "completed": self._completed.pop(queue, 0),
                "failed": self._failed.pop(queue, 0),
                "longest_wait": self._longest_waits.pop(queue, 0),
            }
            for queue in {*self._completed, *self._failed, *self._longest_waits}
        ]
        if tallies:
            with suppress(LinkFailed):  # the link has logged it
                await link.run("record_activity", [json_text(tallies)])
