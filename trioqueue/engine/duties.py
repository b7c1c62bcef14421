"""What one run takes on, and what it declares to the other processes."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import attrs

from trioqueue.model.queues import Queue
from trioqueue.model.schedules import PeriodicJob
from trioqueue.store.rows import json_text
from trioqueue.store.sessions import Params, Rows


class RunsQueries(Protocol):
    async def run(self, query: str, params: Params = None) -> Rows: ...


@attrs.frozen(kw_only=True)
class Duties:
    # The queues that it works, each with the kinds that it handles there.
    worked: Mapping[str, tuple[Queue, Sequence[str]]]
    declared: Mapping[str, Queue]
    # From the queue of each subscription to its `max_attempts`.
    subscriptions: Mapping[str, int]
    schedules: Sequence[PeriodicJob]

    async def declare(self, link: RunsQueries) -> None:
        """Limits first, so that no delivery is ever claimed without them."""
        if self.declared:
            queues = [queue.stored(name) for name, queue in self.declared.items()]
            await link.run("declare_queues", [json_text(queues)])
        if self.subscriptions:
            subscriptions = [
                dict(zip(("name", "topic"), queue.split("@"), strict=True), max_attempts=attempts)
                for queue, attempts in self.subscriptions.items()
            ]
            await link.run("declare_subscriptions", [json_text(subscriptions)])
