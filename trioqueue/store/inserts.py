"""Stores new jobs. Neighbours that share their options travel as one group."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from trioqueue.model.codec import from_json
from trioqueue.model.messages import Published
from trioqueue.model.options import Inserted, Options
from trioqueue.store.connection.direct import Reply, call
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
# A group of more jobs is sent by itself, rather than with its tags and metadata once for each.
_FEW_JOBS = 8

# Between jobs, and between one job's tags. JSON never holds these characters unescaped.
_NEXT_JOB = "\x1e"
_NEXT_TAG = "\x1f"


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
    # Each job's own, where they differ within the group. Then `options` has none.
    joined_tags: str | None = None
    joined_metadata: str | None = None
    joined_hints: str | None = None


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


def add_each(
    groups: list[InsertGroup],
    options: list[Options],
    args: list[bytes],
    keys: list[str | None],
    unique_keys: list[str | None],
) -> None:
    """Jobs with options of their own, as a group each."""
    groups += [
        InsertGroup(
            own, [text], [key], [unique], _BYTES_PER_JOB + len(text) + len(own.metadata or "")
        )
        for own, text, key, unique in zip(options, args, keys, unique_keys, strict=True)
    ]


def merged(groups: Iterable[InsertGroup]) -> list[InsertGroup]:
    """New groups, in which neighbours with equal options are one."""
    runs = [(options, list(run)) for options, run in groupby(groups, attrgetter("options"))]
    return [
        InsertGroup(
            options,
            [args for group in run for args in group.args],
            [key for group in run for key in group.keys],
            [key for group in run for key in group.unique_keys],
            sum([group.size for group in run]),
        )
        for options, run in runs
    ]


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
    session: Session, sql: Sql, groups: Sequence[InsertGroup], *, reply: Reply | None = None
) -> list[Inserted]:
    """For jobs that are neither unique nor dependent."""
    first = groups[0]
    if len(groups) > 1 or len(first.args) > 1:
        ids = await call(session, sql["insert_jobs"], _encode(groups), reply=reply)
    else:
        [key] = first.keys
        options = first.options if key is None else replace(first.options, key=key)
        args = first.args[0].decode()
        ids = await call(session, sql["insert_one"], json_text(options), args, reply=reply)
    return read_inserted(ids)


def read_inserted(ids: bytes | str) -> list[Inserted]:
    """From the reply to `insert_plain`."""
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
    sent: list[_SentGroup] = []
    for shared, alike in groupby(groups, _shared_options):
        run = list(alike)
        if shared is not None and len(run) > 1 and (joined := _join(shared, run)):
            sent.append(joined)
        else:
            sent += [_to_send(each.options, each.args, each.keys, each.unique_keys) for each in run]
    return json_text(sent)


def _shared_options(group: InsertGroup) -> Options | None:
    """What a small group must have in common with its neighbours to be sent as one with them."""
    if len(group.args) > _FEW_JOBS:
        return None
    return replace(group.options, tags=None, metadata=None, args_hints=None)


def _join(shared: Options, groups: list[InsertGroup]) -> _SentGroup | None:
    """`None` if a tag holds a separator."""
    each = [group.options for group in groups for _ in group.args]
    tags = [options.tags or () for options in each]
    metadata = [options.metadata or "" for options in each]
    hints = [options.args_hints or "" for options in each]
    sent = _to_send(
        shared,
        [args for group in groups for args in group.args],
        [key for group in groups for key in group.keys],
        [key for group in groups for key in group.unique_keys],
    )
    if tags.count(tags[0]) < len(each):
        text = "".join(chain.from_iterable(tags))
        if _NEXT_JOB in text or _NEXT_TAG in text:
            return None
        sent.joined_tags = _NEXT_JOB.join(map(_NEXT_TAG.join, tags))
    if metadata.count(metadata[0]) < len(each):
        sent.joined_metadata = _NEXT_JOB.join(metadata)
    if hints.count(hints[0]) < len(each):
        sent.joined_hints = _NEXT_JOB.join(hints)
    sent.options = replace(
        shared,
        tags=None if sent.joined_tags else each[0].tags,
        metadata=None if sent.joined_metadata else each[0].metadata,
        args_hints=None if sent.joined_hints else each[0].args_hints,
    )
    return sent


def _to_send(
    options: Options, args: list[bytes], keys: list[str | None], unique_keys: list[str | None]
) -> _SentGroup:
    return _SentGroup(
        options,
        _NEXT_JOB.encode().join(args).decode(),
        keys if any(keys) else None,
        ",".join([key or "" for key in unique_keys]) if any(unique_keys) else None,
    )
