"""Converts between the model's values and the parameters and rows of the queries."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import msgspec

from trioqueue.model.codec import from_json, to_json
from trioqueue.model.options import Options
from trioqueue.model.records import JobRecord, decode_errors
from trioqueue.model.states import State

# Bound the memory that one statement takes on either side.
_JOBS_PER_INSERT = 5000
_BYTES_PER_INSERT = 4 * 2**20

EncodedJob = tuple[Options, bytes]


def id_array(ids: Iterable[int]) -> str:
    """An array literal: psycopg's own conversion of a list takes ten times as long."""
    return f"{{{to_json(list(ids))[1:-1].decode()}}}"


def json_text(value: object) -> str:
    return to_json(value).decode()


def insert_chunks(jobs: Sequence[EncodedJob]) -> Iterator[Sequence[EncodedJob]]:
    start = size = 0
    for end, (options, args) in enumerate(jobs, 1):
        size += len(args) + len(options.metadata or "")
        if end - start == _JOBS_PER_INSERT or size >= _BYTES_PER_INSERT or end == len(jobs):
            yield jobs[start:end]
            start, size = end, 0


def insert_runs(jobs: Sequence[EncodedJob]) -> str:
    """Neighbours that share their options are sent as one run. JSON never holds a raw 0x1e."""
    return json_text(
        [
            msgspec.structs.replace(options, args=b"\x1e".join([job[1] for job in run]).decode())
            for options, run in groupby(jobs, key=lambda job: job[0])
        ]
    )


def to_record(row: tuple[Any, ...]) -> JobRecord:
    """From a row of `any_job`, with its JSON columns as text."""
    id, kind, queue, state, args, result, attempt, max_attempts, crashes, interruptions = row[:10]
    priority, key, tags, metadata, errors, created_at, run_at, started_at, finished_at = row[10:]
    return JobRecord(
        id=id,
        kind=kind,
        queue=queue,
        state=State(state),
        args=from_json(args),
        result=from_json(result or "null"),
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
    )
