"""The test kit's own queries: what was produced, and what is left to do."""

from collections.abc import Mapping, Sequence

import msgspec

from trioqueue.store.rows import Queryable, fetch, json_text

# From each queue to the kinds that a process handles there.
Handles = Mapping[str, Sequence[str]]


class StoredArgs(msgspec.Struct):
    """A job's args or a message's data, as `Codec.decode` takes them."""

    args: str
    args_hints: str | None


class Unfinished(msgspec.Struct):
    """A job that a process handles, and that is not finished."""

    id: int
    kind: str
    is_due: bool
    # It waits only for its time.
    is_later: bool
    is_running: bool


class LeftOver(msgspec.Struct):
    """A kind and queue whose jobs a process leaves to others."""

    kind: str
    queue: str


async def record_publishes(db: Queryable) -> None:
    """From now on, the schema keeps each message, even one that nobody subscribes to."""
    await db.run("record_publishes")


async def empty_schema(db: Queryable) -> None:
    await db.run("empty_everything")


async def drop_schema(db: Queryable) -> None:
    await db.run("drop_schema")


async def inserted(db: Queryable, kinds: Sequence[str]) -> list[StoredArgs]:
    return await fetch(db, StoredArgs, "inserted_args", [json_text(kinds)])


async def published(db: Queryable, topic: str) -> list[StoredArgs]:
    return await fetch(db, StoredArgs, "published_data", [topic])


async def unfinished(db: Queryable, handles: Handles) -> list[Unfinished]:
    return await fetch(db, Unfinished, "unfinished_work", [json_text(handles)])


async def left_over(db: Queryable, handles: Handles, *, scheduled: bool) -> list[LeftOver]:
    return await fetch(db, LeftOver, "unhandled_work", [json_text(handles), scheduled])
