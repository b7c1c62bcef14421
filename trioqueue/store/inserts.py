"""Stores new jobs. Neighbours that share their options travel as one group."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from trioqueue.model.codec import from_json
from trioqueue.model.messages import Published
from trioqueue.model.options import Inserted, Options
from trioqueue.store.connection.direct import call
from trioqueue.store.connection.sessions import Session
from trioqueue.store.rows import json_text
from trioqueue.store.sql import Sql

# A job's row, beyond its args and metadata.
_BYTES_PER_JOB = 100
# Small beside a statement, so that statements can end where groups do.
_BYTES_PER_GROUP = 2**18
# Bounds the memory that one statement takes on either side.
_BYTES_PER_STATEMENT = 2**20
# Unique keys are taken in sorted order, against deadlocks, but only within one statement.
_BYTES_PER_UNIQUE_STATEMENT = 64 * 2**20


class NewJob(Struct):
    """One job, checked and encoded."""

    options: Options
    args: bytes
    key: str | None
    unique_key: str | None


class InsertGroup(Struct):
    """New jobs that share their options. The lists have an entry for each."""

    options: Options
    args: list[bytes]
    keys: list[str | None]
    unique_keys: list[str | None]
    size: int


class _SentGroup(Struct, omit_defaults=True):
    """A group, as `new_jobs` in the SQL reads it."""

    options: Options
    joined_args: str
    keys: list[str | None] | None
    unique_keys: str | None


def add_jobs(
    groups: list[InsertGroup],
    options: Options,
    args: list[bytes],
    keys: list[str | None],
    unique_keys: list[str | None],
) -> None:
    """To the last of `groups` if they fit there, and otherwise as new ones."""
    size = sum(map(len, args)) + len(args) * (_BYTES_PER_JOB + len(options.metadata or ""))
    if size > _BYTES_PER_GROUP and len(args) > 1:
        for half in slice(len(args) // 2), slice(len(args) // 2, None):
            add_jobs(groups, options, args[half], keys[half], unique_keys[half])
    elif (
        groups and (last := groups[-1]).options == options and last.size + size <= _BYTES_PER_GROUP
    ):
        last.args += args
        last.keys += keys
        last.unique_keys += unique_keys
        last.size += size
    else:
        groups.append(InsertGroup(options, args, keys, unique_keys, size))


def jobs_in(groups: Sequence[InsertGroup]) -> Iterator[NewJob]:
    for group in groups:
        for args, key, unique_key in zip(group.args, group.keys, group.unique_keys, strict=True):
            yield NewJob(group.options, args, key, unique_key)


def by_statement(
    groups: Sequence[InsertGroup], *, unique_or_dependent: bool
) -> list[list[InsertGroup]]:
    statements: list[list[InsertGroup]] = []
    room = 0
    for group in groups:
        if room <= 0:
            statements.append([])
            room = _BYTES_PER_UNIQUE_STATEMENT if unique_or_dependent else _BYTES_PER_STATEMENT
        statements[-1].append(group)
        room -= group.size
    return statements


async def insert_plain(
    session: Session, sql: Sql, groups: Sequence[InsertGroup], *, for_others: bool = False
) -> list[Inserted]:
    """For jobs that are neither unique nor dependent. `for_others` outlasts a cancellation."""
    first = groups[0]
    if len(groups) > 1 or len(first.args) > 1:
        ids = await call(session, sql["insert_jobs"], _encode(groups), finish=for_others)
    else:
        [key] = first.keys
        options = first.options if key is None else replace(first.options, key=key)
        ids = await call(session, sql["insert_one"], json_text(options), first.args[0].decode())
    return list(map(Inserted, from_json(ids)))


async def insert_unique_or_dependent(
    session: Session, sql: Sql, groups: Sequence[InsertGroup]
) -> list[Inserted]:
    ids = await call(session, sql["insert_unique_or_dependent"], _encode(groups), _count(groups))
    return [Inserted(abs(id), duplicate=id < 0) for id in from_json(ids)]


async def publish(
    session: Session, sql: Sql, topic: str, groups: Sequence[InsertGroup]
) -> list[Inserted]:
    answer = await call(session, sql["publish"], topic, _encode(groups), _count(groups))
    deliveries, ids = from_json(answer)
    return [Published(id, False, False, deliveries) for id in ids]


def _count(groups: Sequence[InsertGroup]) -> str:
    return str(sum(len(group.args) for group in groups))


def _encode(groups: Sequence[InsertGroup]) -> str:
    return json_text(
        [
            _SentGroup(
                group.options,
                b"\x1e".join(group.args).decode(),  # JSON never holds that character unescaped
                group.keys if any(group.keys) else None,
                ",".join([key or "" for key in group.unique_keys])
                if any(group.unique_keys)
                else None,
            )
            for group in groups
        ]
    )
