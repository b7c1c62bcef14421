"""Stores a queue's limits and pause, and counts its jobs."""

from collections.abc import Mapping, Sequence

import msgspec

from trioqueue.model.errors import ConfigurationError
from trioqueue.model.operations import Activity
from trioqueue.model.queues import Queue, Rate
from trioqueue.store.rows import Queryable, fetch, json_text, value

_CENSUS_BATCH = 50_000


class StoredQueue(msgspec.Struct, kw_only=True):
    """A row of the queue table."""

    name: str
    paused: bool = False
    global_limit: int | None = None
    key_limit: int | None = None
    rate: int | None = None
    rate_per: float | None = None
    key_rate: int | None = None
    key_rate_per: float | None = None
    ordered: bool = False
    fair: bool = False

    @classmethod
    def of(cls, name: str, queue: Queue) -> StoredQueue:
        return cls(
            name=name,
            global_limit=queue.global_limit,
            key_limit=queue.key_limit,
            rate=queue.rate.limit if queue.rate else None,
            rate_per=queue.rate.per if queue.rate else None,
            key_rate=queue.key_rate.limit if queue.key_rate else None,
            key_rate_per=queue.key_rate.per if queue.key_rate else None,
            ordered=queue.ordered,
            fair=queue.fair,
        )

    def as_stats(self) -> dict[str, object]:
        """The fields of `QueueStats` that it gives."""
        fields = msgspec.structs.asdict(self)
        for name in "rate", "key_rate":
            per = fields.pop(f"{name}_per")
            fields[name] = fields[name] and Rate(fields[name], per)
        return fields


class QueueCounts(msgspec.Struct):
    """One queue's jobs, each state counted up to a bound."""

    name: str
    stored: StoredQueue | None
    # By state, but for `available`.
    counts: dict[str, int]
    available: int
    oldest_due_age: float | None
    unhandled: dict[str, int] | None


class SampledCount(msgspec.Struct):
    """An estimate of a queue's jobs in one state."""

    queue: str
    state: str
    jobs: float


class Unhandled(msgspec.Struct):
    """Due jobs that no live worker takes. `unfit` ones have a handler, but are from newer code."""

    queue: str
    kind: str
    jobs: int
    unfit: bool


class UnhandledKind(msgspec.Struct):
    """A queue's due jobs of a kind that no live worker handles, and the last one's id."""

    queue: str
    kind: str
    jobs: int
    job_id: int


class _CensusPart(msgspec.Struct):
    """What a census found among some jobs, and the last id that it read if there are more."""

    found: list[UnhandledKind] | None
    last_id: int | None


class ActivityReport(msgspec.Struct):
    """What one worker has done in one queue since its last report."""

    queue: str
    completed: int
    failed: int
    longest_wait: float


async def declare(db: Queryable, queues: Mapping[str, Queue]) -> None:
    """Raises `ConfigurationError` if a live worker would ignore what is declared."""
    fair = [name for name, queue in queues.items() if queue.fair]
    for name, worker in await db.run("worked_by_first_release", [fair]) if fair else ():
        raise ConfigurationError(
            f"queue {name} cannot be fair while the worker {worker}, of release 0.1.0, works it; "
            "finish the upgrade first, and add fair=True in the next deploy"
        )
    rows = [StoredQueue.of(name, queue) for name, queue in queues.items()]
    await db.run("declare_queues", [json_text(rows)])


async def set_paused(db: Queryable, name: str, *, paused: bool) -> None:
    await db.run("set_paused", [name, paused])


async def counts(db: Queryable, most: int) -> list[QueueCounts]:
    return await fetch(db, QueueCounts, "queue_stats", {"most": most})


async def sampled_counts(db: Queryable) -> list[SampledCount]:
    return await fetch(db, SampledCount, "sample_states")


async def unhandled(db: Queryable, *, most: int, due_for: float) -> list[Unhandled]:
    """Among the first `most` due jobs of each queue, and in the last stored census."""
    return await fetch(db, Unhandled, "unhandled", [most, due_for])


async def census(db: Queryable, *, due_for: float) -> list[UnhandledKind]:
    """Reads every unfinished job, in short statements."""
    found: dict[tuple[str, str], UnhandledKind] = {}
    after: int | None = 0
    while after is not None:
        [part] = await fetch(db, _CensusPart, "census", [after, _CENSUS_BATCH, due_for])
        for each in part.found or ():
            if earlier := found.get((each.queue, each.kind)):
                each.jobs += earlier.jobs
            found[each.queue, each.kind] = each
        after = part.last_id
    return list(found.values())


async def takes_census(db: Queryable, worker: int, *, most: int) -> bool:
    """Whether some queue has over `most` due jobs, and this is the one worker to read them."""
    return bool(await value(db, "takes_census", {"worker": worker, "most": most}))


async def store_census(db: Queryable, found: Sequence[UnhandledKind]) -> None:
    await db.run("store_census", [json_text(found)])


async def activity(db: Queryable, seconds: int, periods: int, queue: str | None) -> list[Activity]:
    params = {"seconds": seconds, "periods": periods, "queue": queue}
    return await fetch(db, Activity, "activity", params)


async def record_activity(db: Queryable, reports: Sequence[ActivityReport]) -> None:
    await db.run("record_activity", [json_text(reports)])
