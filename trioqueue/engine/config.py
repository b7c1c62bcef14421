"""What one worker takes on, and what it declares to the other processes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import attrs

from trioqueue.model.queues import Queue
from trioqueue.model.schedules import PeriodicJob
from trioqueue.store import queues, topics
from trioqueue.store.rows import Queryable

if TYPE_CHECKING:
    from trioqueue.engine.execute.processes.runner import ProcessRunner


@attrs.frozen(kw_only=True)
class WorkerConfig:
    """An app's declarations, narrowed by its `only` setting."""

    # The queues that it works, and the kinds that it handles in each.
    concurrency: Mapping[str, int]
    handles: Mapping[str, Sequence[str]]
    # The queues whose limits it stores, whether or not it works them.
    declared: Mapping[str, Queue]
    # From the queue of each subscription to its `max_attempts`.
    subscriptions: Mapping[str, int]
    schedules: Sequence[PeriodicJob]
    # For one run, if any handler asks for it.
    processes: ProcessRunner | None = None

    async def declare(self, db: Queryable) -> None:
        """Limits first, so that no delivery is ever claimed without them."""
        if self.declared:
            await queues.declare(db, self.declared)
        if self.subscriptions:
            await topics.declare(db, self.subscriptions)
