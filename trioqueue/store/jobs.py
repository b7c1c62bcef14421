"""Finds jobs, and changes them by hand."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec

from trioqueue.model.codec import from_json
from trioqueue.model.filters import Selection
from trioqueue.model.records import JobRecord, Overrun, RecordWithoutResult, decode_errors
from trioqueue.model.states import FINAL_STATES, State
from trioqueue.store.connection.sessions import Session
from trioqueue.store.rows import Queryable, column, fetch, fetch_json, id_array, state_array, value
from trioqueue.store.sql import Sql


class _Row(msgspec.Struct):
    """A job in any state, with its JSON columns as text."""

    id: int
    kind: str
    queue: str
    state: State
    args: str
    result: str | None
    attempt: int
    max_attempts: int
    crashes: int
    interruptions: int
    priority: int
    key: str | None
    tags: tuple[str, ...] | None
    metadata: str | None
    errors: str | None
    created_at: datetime
    run_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    message_id: int | None
    result_error: str | None
    worker_id: int | None
    suspicion: str | None
    overrun: Overrun | None


class DueJob(msgspec.Struct):
    """A job that waits for nothing but a worker."""

    id: int
    kind: str
    queue: str
    key: str | None


class Cancelled(msgspec.Struct):
    """The answer to a cancellation."""

    # Those that it ended, or asked to stop.
    changed: list[int]
    # Those that are now finished, dependants included, and that no worker will report.
    ended: list[int]


async def get(db: Queryable, ids: Iterable[int]) -> dict[int, JobRecord]:
    """By id, those that exist."""
    rows = await fetch_json(db, _Row, "get_jobs", [id_array(ids)])
    return {row.id: _record(row) for row in rows}


async def due_among(db: Queryable, ids: Iterable[int]) -> list[DueJob]:
    return await fetch(db, DueJob, "due_among", [id_array(ids)])


async def page(
    db: Queryable, selection: Selection, limit: int, *, newest_first: bool
) -> list[JobRecord]:
    query = "list_newest_first" if newest_first else "list_oldest_first"
    return list(map(_record, await fetch(db, _Row, query, _params(selection, limit))))


async def oldest_ids(db: Queryable, selection: Selection, limit: int | None) -> list[int]:
    """With no `limit`, all of them."""
    return await column(db, "oldest_ids", _params(selection, limit))


async def newest_id(db: Queryable) -> int:
    """0 if there is no job."""
    return int(await value(db, "newest_id") or 0)


async def count(db: Queryable, selection: Selection) -> int:
    return int(await value(db, "count_jobs", _params(selection)))


async def cancel(
    db: Queryable, ids: Iterable[int], states: Iterable[State], *, in_transaction: bool
) -> Cancelled:
    params = [id_array(ids), state_array(states), in_transaction]
    [cancelled] = await fetch(db, Cancelled, "cancel_jobs", params)
    return cancelled


async def retry(
    db: Queryable, ids: Iterable[int], states: Iterable[State], *, afresh: bool = False
) -> list[int]:
    """Returns those that it changed. `afresh` gives finished ones all their attempts again."""
    return await column(db, "retry_jobs", [id_array(ids), state_array(states), afresh])


async def delete(db: Queryable, ids: Iterable[int], states: Iterable[State]) -> list[int]:
    return await column(db, "delete_jobs", [id_array(ids), state_array(states)])


async def holder_of_unique_key(db: Queryable, finished_id: int) -> int | None:
    return next(iter(await column(db, "holder_of_unique_key", [finished_id])), None)


async def dependency_ids(db: Queryable, id: int, limit: int | None = None) -> list[int]:
    """In the order of its `after=`."""
    return await column(db, "dependency_ids", [id, limit])


async def dependant_ids(db: Queryable, id: int, limit: int) -> list[int]:
    return await column(db, "dependant_ids", [id, limit])


async def ended_among(db: Queryable, ids: Iterable[int], notify_for: float) -> list[int]:
    """Those that are finished or gone. Also asks to be notified, for a while, as jobs finish."""
    return await column(db, "ended_among", [id_array(ids), int(notify_for)])


async def lock_for_waiting(session: Session, sql: Sql, id: int) -> None:
    """Take the locks that finishing the job would need. Raises `LockNotAvailable` before long."""
    await session.execute(sql["wait_briefly_for_locks"])
    await session.execute(sql["lock_for_waiting"], [id])


def _params(selection: Selection, limit: int | None = None) -> dict[str, object]:
    """For the `filters` query."""
    states = selection.states
    # A job that has fallen due is shown as available before it is stored as that.
    stored = states | ({State.SCHEDULED, State.RETRYABLE} if State.AVAILABLE in states else set())
    return {
        "states": state_array(states),
        "stored": state_array(stored),
        "live": bool(states - FINAL_STATES),
        "finished": bool(states & FINAL_STATES),
        "queues": selection.queue and [selection.queue],
        "kind": selection.kind,
        "key": selection.key,
        "tag": selection.tag,
        "ids": None if selection.ids is None else id_array(selection.ids),
        "above": selection.above,
        "up_to": selection.up_to,
        "limit": limit,
    }


def _record(row: _Row) -> JobRecord:
    fields: dict[str, Any] = msgspec.structs.asdict(row) | {
        "args": _readable(row.args),
        "result": _readable(row.result or "null"),
        "tags": row.tags or (),
        "metadata": from_json(row.metadata or "{}"),
        "errors": decode_errors(row.errors or "[]"),
    }
    return (JobRecord if row.result_error is None else RecordWithoutResult)(**fields)


def _readable(text: str) -> Any:
    """SQL can store a number that Python refuses; that job must not break a whole listing."""
    try:
        return from_json(text)
    except msgspec.DecodeError:
        return text
