"""Slow loops that share one connection: pruning, sweeps, and following other workers' classes.

Each ignores `StatementFailed`, which the connection has logged, and tries again in its own time.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from time import monotonic

import attrs
import trio

from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.attempt import Attempt
from trioqueue.model.compatibility import KindHistory
from trioqueue.model.kinds import Kind
from trioqueue.model.settings import Settings
from trioqueue.model.states import State
from trioqueue.store import claims, maintenance, workers
from trioqueue.store.connection.reconnecting import StatementFailed
from trioqueue.store.rows import Queryable

_PRUNE_BATCH = 5000
_PRUNE_EVERY = 30.0
_HISTORY_EVERY = 1.0
_HISTORY_AT_LEAST_EVERY = 30.0


@attrs.frozen(kw_only=True)
class Holdings:
    """The attempts that a worker knows it has, of its claims up to `through`."""

    worker: int
    through: int
    attempts: list[Attempt]


def retention_of(settings: Settings) -> maintenance.Retention:
    return {
        State.COMPLETED: settings.keep_completed,
        State.CANCELLED: settings.keep_cancelled,
        State.DISCARDED: settings.keep_discarded,
    }


def prune_interval(shortest_retention: float) -> float:
    return min(max(shortest_retention / 2, 0.25), _PRUNE_EVERY)


async def prune(db: Queryable, settings: Settings, worked: Sequence[str]) -> None:
    retention = retention_of(settings)
    own_interval = prune_interval(min(retention.values()))
    # Soon after the start, so that short-lived processes prune too.
    await trio.sleep(min(own_interval, 1.0))
    while True:
        interval = own_interval
        with suppress(StatementFailed):
            pruned = await maintenance.prune(db, worked, retention, _PRUNE_BATCH)
            windows = await maintenance.prune_windows(db, _PRUNE_BATCH)
            key_changes = await maintenance.prune_key_changes(db, _PRUNE_BATCH)
            if _PRUNE_BATCH in (pruned.deleted, windows, key_changes):
                continue
            if pruned.shortest is not None:
                interval = min(interval, prune_interval(pruned.shortest))
            await maintenance.mend_ids(db)
        await trio.sleep(interval)


async def sweep_dependencies(
    db: Queryable, due: Wakeup, on_ended: Callable[[list[int]], None]
) -> None:
    after = None
    while True:
        await due.wait()
        with suppress(StatementFailed):
            began = monotonic()
            swept = await maintenance.sweep_dependencies(db, after)
            after = swept.next
            on_ended(swept.cancelled)
            if after is not None or swept.found_some:
                # Rounds that find nothing take a tenth of the time at most.
                await trio.sleep(max((monotonic() - began) * (1 if swept.found_some else 10), 0.05))
                due.set()


async def release_unheld(db: Queryable, every: float, holdings: Callable[[], Holdings]) -> None:
    """A failover can undo a saved result, leaving a job that its worker has forgotten."""
    while True:
        await trio.sleep(every)
        held = holdings()
        with suppress(StatementFailed):
            await claims.release_unheld(db, held.worker, held.through, held.attempts)
        del held


async def follow_histories(
    db: Queryable,
    kinds: Sequence[Kind],
    histories: Mapping[str, KindHistory],
    has_new_shapes: Wakeup,
    worker: Callable[[], int],
    learn: Callable[[Mapping[str, KindHistory]], None],
) -> None:
    """Keep up with the versions of these kinds' classes that other workers run."""
    while True:
        # A class that is back after a newer one becomes the newest only once that one has gone.
        is_replaced = any(history.is_replaced for history in histories.values())
        await has_new_shapes.wait(
            until=monotonic() + (_HISTORY_EVERY if is_replaced else _HISTORY_AT_LEAST_EVERY)
        )
        with suppress(StatementFailed):
            if (latest := await workers.kind_histories(db, kinds)) != histories:
                learn(latest)
                await trio.sleep(_HISTORY_EVERY)  # for outcomes that were decided by the old ones
                await workers.reconsider_unfit(db, worker())
                histories = latest
