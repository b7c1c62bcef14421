"""Converts between the model's values and the parameters and rows of the queries."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any

import msgspec

from trioqueue.model.codec import from_json, to_json
from trioqueue.model.options import Options
from trioqueue.model.records import JobRecord, decode_errors
from trioqueue.model.states import State

# Bound the memory that one statement takes on either side.
_JOBS_PER_INSERT = 5000
_BYTES_PER_INSERT = 4 * 2**20
# Unique keys are taken in sorted order, against deadlocks, but only within one statement.
_BYTES_PER_GUARDED_INSERT = 64 * 2**20

# Its options, args, key and unique key.
EncodedJob = tuple[Options, bytes, str | None, str | None]


def id_array(ids: Iterable[int]) -> str:
    """An array literal: psycopg's own conversion of a list takes ten times as long."""
    return f"{{{to_json(list(ids))[1:-1].decode()}}}"


def json_text(value: object) -> str:
    return to_json(value).decode()


def insert_chunks(jobs: Sequence[EncodedJob], *, guarded: bool) -> Iterator[Sequence[EncodedJob]]:
    most_jobs = len(jobs) if guarded else _JOBS_PER_INSERT
    most_bytes = _BYTES_PER_GUARDED_INSERT if guarded else _BYTES_PER_INSERT
    # For each job, the bytes up to its end.
    ends = list(accumulate([100 + len(job[1]) + len(job[0].metadata or "") for job in jobs]))
    start = 0
    while start < len(jobs):
        last = bisect_left(ends, (ends[start - 1] if start else 0) + most_bytes)
        end = min(last + 1, start + most_jobs)
        yield jobs[start:end]
        start = end


def insert_runs(jobs: Sequence[EncodedJob]) -> str:
    """Neighbours that share their options are sent as one run."""
    return json_text([_run(*zip(*run, strict=True)) for _, run in groupby(jobs, itemgetter(0))])


def _run(
    options: Sequence[Options],
    args: Sequence[bytes],
    keys: Sequence[str | None],
    unique_keys: Sequence[Any],
) -> Options:
    return msgspec.structs.replace(
        options[0],
        args=b"\x1e".join(args).decode(),  # JSON never holds a raw 0x1e
        keys=keys if any(keys) else None,
        unique_keys=",".join([key or "" for key in unique_keys]) if any(unique_keys) else None,
    )


def to_record(row: tuple[Any, ...]) -> JobRecord:
    """From a row of `any_job`, with its JSON columns as text."""
    id, kind, queue, state, args, result, attempt, max_attempts, crashes, interruptions = row[:10]
    priority, key, tags, metadata, errors, created_at, run_at, started_at, finished_at = row[10:19]
    return JobRecord(
        id=id,
        kind=kind,
        queue=queue,
        state=State(state),
        args=_readable(args),
        result=_readable(result or "null"),
        attempt=attempt,
        max_attempts=max_attempts,
        crashes=crashes,
        interruptions=interruptions,
        priority=priority,
        key=key,
        tags=tuple(tags or ()),
        metadata=from_json(metadata or "{}"),
        errors=decode_errors(errors or "[]"),
        created_at=created_at,
        run_at=run_at,
        started_at=started_at,
        finished_at=finished_at,
        message_id=row[19],
    )


def _readable(text: str) -> Any:
    """SQL can store a number that Python refuses; that job must not break a whole listing."""
    try:
        return from_json(text)
    except msgspec.DecodeError:
        return text
