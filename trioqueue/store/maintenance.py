"""Prunes finished jobs, and catches up on what saving a result can miss."""

import math
from collections.abc import Mapping, Sequence

import msgspec

from trioqueue.model.states import State
from trioqueue.store.rows import Queryable, column, fetch, json_text, value

# By final state, for how many seconds jobs are kept. It may be infinite.
Retention = Mapping[State, float]


class Pruned(msgspec.Struct):
    """The answer to one round of pruning."""

    deleted: int
    # The shortest retention among the queues that it covered.
    shortest: float | None


class Swept(msgspec.Struct):
    """The answer to one round of the sweep over waiting dependencies."""

    # Where the next round should begin. None at the end.
    next: int | None
    found_some: bool
    cancelled: list[int]


async def declare_retention(db: Queryable, queues: Sequence[str], retention: Retention) -> None:
    await db.run("declare_retention", [list(queues), _encode(retention)])


async def prune(db: Queryable, queues: Sequence[str], defaults: Retention, most: int) -> Pruned:
    """From these queues, and those that nobody works, each by its own retention if it has one."""
    [pruned] = await fetch(db, Pruned, "prune", [list(queues), _encode(defaults), most])
    return pruned


async def prune_windows(db: Queryable, most: int) -> int:
    return int(await value(db, "prune_windows", [most]))


async def prune_key_changes(db: Queryable, most: int) -> int:
    return int(await value(db, "prune_key_changes", [most]))


async def sweep_dependencies(db: Queryable, after: int | None) -> Swept:
    [swept] = await fetch(db, Swept, "sweep_dependencies", [after])
    return swept


async def take_unreported(db: Queryable, most: int) -> list[int]:
    """Jobs that callers' transactions have cancelled. Each is given to one taker."""
    return await column(db, "take_unreported", [most])


async def mend_ids(db: Queryable, *, thoroughly: bool = False) -> bool:
    """Whether anything was wrong. `thoroughly` looks at every unfinished job for a repeated id."""
    return bool(await value(db, "mend_ids_thoroughly" if thoroughly else "mend_ids"))


def _encode(retention: Retention) -> str:
    return json_text({state: None if age == math.inf else age for state, age in retention.items()})
