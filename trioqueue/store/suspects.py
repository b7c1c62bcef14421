"""Reads the jobs that may be killing their processes, and stores which jobs have started."""

from collections.abc import Iterable

import msgspec

from trioqueue.store.rows import Queryable, fetch, id_array

_MOST_LISTED = 500


class Suspect(msgspec.Struct, frozen=True, kw_only=True):
    """A due job that was held by a process that died. Only a claim that names it can take it."""

    id: int
    queue: str
    kind: str
    key: str | None = None
    priority: int = 0
    # How many jobs, itself included, may have caused its last crash.
    crowd: int
    # The most suspects that a process may run while this is one of them. None after one death.
    at_once: int | None = None
    # Seconds from its start, after which it no longer counts towards that.
    watched_for: float = 0.0
    # No other job at all may run beside it for that long.
    runs_alone: bool = False
    # This is the one worker that lets its jobs run out for that. The others must happen to be idle.
    may_drain: bool = False


class RepeatedSuspect(msgspec.Struct):
    """An unfinished job that more than one process has held as it died."""

    id: int
    kind: str
    suspicion: str


async def waiting(db: Queryable, worker: int) -> list[Suspect]:
    """The first of those that this worker could start, in the order in which it should."""
    return await fetch(db, Suspect, "waiting_suspects", [worker, _MOST_LISTED])


async def repeated(db: Queryable) -> list[RepeatedSuspect]:
    """The likeliest culprits first."""
    return await fetch(db, RepeatedSuspect, "repeated_suspects")


async def report_starts(db: Queryable, worker: int, running: Iterable[int]) -> None:
    await db.run("report_starts", [id_array(running), worker])
