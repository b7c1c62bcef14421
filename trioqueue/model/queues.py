"""A queue's declaration and its statistics."""

from collections.abc import Mapping

import attrs

from trioqueue.model.checks import check_int, check_name
from trioqueue.model.errors import ConfigurationError


@attrs.frozen
class Queue:
    """How a queue is worked. `concurrency` is per process."""

    concurrency: int = 100

    def __attrs_post_init__(self) -> None:
        check_int(self.concurrency, "concurrency", ConfigurationError, high=100_000)


def check_queues(queues: object) -> dict[str, Queue]:
    if not isinstance(queues, Mapping) or not all(isinstance(q, Queue) for q in queues.values()):
        raise ConfigurationError(
            'queues must map names to queues, as in queues={"mail": trioqueue.Queue(10)}'
        )
    return {check_name(name, "a queue's name", ConfigurationError): q for name, q in queues.items()}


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
