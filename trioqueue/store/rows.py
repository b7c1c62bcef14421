"""Converts between the model's values and the parameters and rows of the queries."""

from collections.abc import Iterable
from typing import Any

import msgspec

from trioqueue.model.codec import from_json, to_json
from trioqueue.model.records import JobRecord, decode_errors
from trioqueue.model.states import State


def id_array(ids: Iterable[int]) -> str:
    """An array literal: psycopg's own conversion of a list takes ten times as long."""
    return f"{{{to_json(list(ids))[1:-1].decode()}}}"


def json_text(value: object) -> str:
    return to_json(value).decode()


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
