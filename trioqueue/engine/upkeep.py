"""Slow duties: pruning, sweeping dependencies, and finding jobs that nobody works."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

import trio

from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.job import Job
from trioqueue.model.settings import Settings
from trioqueue.model.states import State
from trioqueue.store.link import Link, LinkFailed
from trioqueue.store.rows import id_array

logger = logging.getLogger("trioqueue")

_PRUNE_BATCH = 5000
_PRUNE_EVERY = 30.0
_WARN_EVERY = 60.0
_JOBS_CHECKED_PER_QUEUE = 5000


async def prune(link: Link, settings: Settings, queues: Sequence[str]) -> None:
    """Only the queues that it works: another service may keep its own jobs for longer."""
    kept = {
        State.COMPLETED: settings.keep_completed,
        State.CANCELLED: settings.keep_cancelled,
        State.DISCARDED: settings.keep_discarded,
    }
    interval = min(max(min(kept.values()) / 2, 0.25), _PRUNE_EVERY)
    # Soon after the start, so that short-lived processes prune too.
    await trio.sleep(min(interval, 1.0))
    while True:
        with suppress(LinkFailed):  # the link has logged it
            for state, age in kept.items():
                if age < math.inf:
                    await _in_batches(link, "prune", [list(queues), state.value, age])
            await _in_batches(link, "prune_windows", [])
        await trio.sleep(interval)


async def _in_batches(link: Link, query: str, params: list[object]) -> None:
    deleted = _PRUNE_BATCH
    while deleted == _PRUNE_BATCH:
        [(deleted,)] = await link.run(query, [*params, _PRUNE_BATCH])


async def sweep_dependencies(
    link: Link, due: Wakeup, on_ended: Callable[[list[int]], None]
) -> None:
    after = None
    while True:
        await due.wait()
        with suppress(LinkFailed):
            began = monotonic()
            [(after, found_some, cancelled)] = await link.run("sweep_dependencies", [after])
            on_ended(cancelled)
            if after is not None or found_some:
                # Mere looking takes a tenth of the time at most.
                await trio.sleep(max((monotonic() - began) * (1 if found_some else 10), 0.05))
                due.set()


async def release_strays(
    link: Link, every: float, holdings: Callable[[], tuple[int, int, list[Job[Any]]]]
) -> None:
    """`holdings` gives the worker, its last claim to have been answered, and the jobs it holds."""
    while True:
        await trio.sleep(every)
        worker, through, jobs = holdings()
        held = id_array(job.id for job in jobs), id_array(job._claim.number for job in jobs)
        del jobs
        with suppress(LinkFailed):
            await link.run("release_strays", [worker, through, *held])


async def warn_of_unhandled(link: Link, settings: Settings) -> None:
    # Processes that start together get a moment in which to announce their kinds.
    patience = min(settings.lease, 2.0)
    while True:
        await trio.sleep(patience)
        with suppress(LinkFailed):
            unhandled = await link.run("unhandled", [_JOBS_CHECKED_PER_QUEUE, patience / 2])
            for queue, kind, count in unhandled:
                logger.warning(
                    "%s due jobs of kind %s in queue %s have no handler in any live process",
                    count if count < _JOBS_CHECKED_PER_QUEUE else f"{count} or more",
                    kind,
                    queue,
                )
            await trio.sleep(_WARN_EVERY if unhandled else settings.lease)
