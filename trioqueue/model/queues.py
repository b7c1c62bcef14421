"""A queue's declaration and its statistics."""

from collections.abc import Mapping

import attrs

from trioqueue.model.checks import check_int
from trioqueue.model.errors import ConfigurationError


@attrs.frozen
class Queue:
    """How a queue is worked. `concurrency` is per process."""

    concurrency: int = 100

    def __attrs_post_init__(self) -> None:
        check_int(self.concurrency, "concurrency", ConfigurationError, high=100_000)


@attrs.frozen(kw_only=True)
class QueueStats:
    """A queue's jobs by state. Counts are exact unless `estimated` is set."""

    name: str
    paused: bool = False
    pending: int = 0
    scheduled: int = 0
    available: int = 0
    running: int = 0
    retryable: int = 0
    completed: int = 0
    cancelled: int = 0
    discarded: int = 0
    estimated: bool = False
    # Seconds for which the oldest due job has waited.
    oldest_due_age: float | None = None
    # By kind, the due jobs that no live process can handle.
    unhandled: Mapping[str, int] = attrs.Factory(dict)
