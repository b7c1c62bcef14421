"""Asks the server about itself, for `doctor`."""

from datetime import datetime

import msgspec

from trioqueue.store.rows import Queryable, fetch, value


class ServerState(msgspec.Struct):
    """The server's version and clock, and whether it can be trusted with jobs."""

    version: str
    now: datetime
    is_read_only: bool
    is_durable: bool


class OldSnapshot(msgspec.Struct):
    """A transaction or a replication slot that keeps vacuum from removing dead rows."""

    name: str
    seconds: float | None


async def server_state(db: Queryable) -> ServerState:
    [state] = await fetch(db, ServerState, "server_state")
    return state


async def old_snapshots(db: Queryable, seconds: float) -> list[OldSnapshot]:
    return await fetch(db, OldSnapshot, "old_snapshots", {"seconds": seconds})


async def ids_repeat(db: Queryable) -> bool:
    return bool(await value(db, "ids_repeat"))
