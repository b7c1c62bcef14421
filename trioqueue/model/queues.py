"""A queue's declaration and its statistics."""

from collections.abc import Mapping

import attrs

from trioqueue.model.checks import check_int, check_name
from trioqueue.model.durations import Duration, to_seconds
from trioqueue.model.errors import ConfigurationError


def _period(value: Duration) -> float:
    return to_seconds(value, "a rate's per", ConfigurationError, zero=False)


@attrs.frozen
class Rate:
    """At most `limit` starts, retries included, in any window of `per` seconds."""

    limit: int
    per: float = attrs.field(default=1.0, converter=_period)

    def __attrs_post_init__(self) -> None:
        check_int(self.limit, "a rate's limit", ConfigurationError)
        if self.per < 0.001:
            raise ConfigurationError(f"a rate's per must be 0.001 s or more, not {self.per} s")


@attrs.frozen
class Queue:
    """How a queue is worked. `concurrency` is per process; the others bind every process.

    `global_limit` and `key_limit` bound the jobs that run at once, in all and for each key, and
    `rate` and `key_rate` their starts. `ordered` runs a key's jobs one by one, oldest first. With
    `fair`, the keys of one priority take turns, and jobs with no key count as one key.
    """

    concurrency: int = 100
    global_limit: int | None = None
    key_limit: int | None = None
    rate: Rate | None = None
    key_rate: Rate | None = None
    ordered: bool = False
    fair: bool = False

    def __attrs_post_init__(self) -> None:
        check_int(self.concurrency, "concurrency", ConfigurationError, high=100_000)
        for name in ("global_limit", "key_limit"):
            if (limit := getattr(self, name)) is not None:
                check_int(limit, name, ConfigurationError)
        for name in ("rate", "key_rate"):
            if not isinstance(rate := getattr(self, name), Rate | None):
                raise ConfigurationError(
                    f"{name} must be a Rate, such as trioqueue.Rate(100, per=60), not {rate!r}"
                )
        for name in ("ordered", "fair"):
            if not isinstance(flag := getattr(self, name), bool):
                raise ConfigurationError(f"{name} must be True or False, not {flag!r}")
        if self.ordered and (self.key_limit or 1) > 1:
            raise ConfigurationError(
                f"an ordered queue runs a key's jobs one at a time, so key_limit={self.key_limit} "
                "cannot hold; drop it, or pass ordered=False"
            )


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
    # The limits that are stored for it.
    global_limit: int | None = None
    key_limit: int | None = None
    rate: Rate | None = None
    key_rate: Rate | None = None
    ordered: bool = False
    fair: bool = False

    @property
    def unfinished(self) -> int:
        return self.pending + self.scheduled + self.available + self.running + self.retryable
