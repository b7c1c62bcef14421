"""Stores schedules, their leaders and their next ticks."""

from datetime import datetime

import msgspec

from trioqueue.model.schedules import ScheduleInfo
from trioqueue.store.rows import Queryable, fetch, value


class Surveyed(msgspec.Struct):
    """A schedule that a worker declares, as the database has it."""

    name: str
    leads: bool
    # None if it is not stored, and then it is `abandoned`.
    next_at: datetime | None
    # No live worker stands behind what is stored, so it must be declared again.
    abandoned: bool
    # Ticks before this were missed while every process was down.
    up_since: datetime
    now: datetime


class Advance(msgspec.Struct, frozen=True, kw_only=True):
    """Moves a schedule past `tick`, provided that it still has this `spec` and is still `due`."""

    name: str
    spec: str
    due: datetime
    tick: datetime
    next_at: datetime


async def now(db: Queryable) -> datetime:
    moment: datetime = await value(db, "now")
    return moment


async def declare(db: Queryable, worker: int, name: str, spec: str, next_at: datetime) -> None:
    await db.run("declare_schedule", [worker, name, spec, next_at])


async def survey(db: Queryable, worker: int) -> list[Surveyed]:
    """Also takes the lead of those that have no leader, or a late one."""
    return await fetch(db, Surveyed, "survey_schedules", [worker])


async def advance(db: Queryable, to: Advance) -> bool:
    """False if another process has got there first."""
    params = [to.name, to.spec, to.due, to.tick, to.next_at]
    return bool(await value(db, "advance_schedule", params))


async def note_job(db: Queryable, name: str, job_id: int | None) -> None:
    await db.run("note_tick", [job_id, name])


async def resign(db: Queryable, worker: int) -> None:
    await db.run("resign", [worker])


async def list_all(db: Queryable) -> list[ScheduleInfo]:
    return await fetch(db, ScheduleInfo, "list_schedules")


async def remove(db: Queryable, name: str) -> bool:
    return bool(await value(db, "remove_schedule", [name]))
