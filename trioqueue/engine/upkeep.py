"""Slow duties: deleting old finished jobs, and warning of jobs that nobody handles."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress

import trio

from trioqueue.model.settings import Settings
from trioqueue.model.states import State
from trioqueue.store.link import Link, LinkFailed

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
                params = [list(queues), state.value, age, _PRUNE_BATCH]
                deleted = _PRUNE_BATCH if age < math.inf else 0
                while deleted == _PRUNE_BATCH:
                    [(deleted,)] = await link.run("prune", params)
        await trio.sleep(interval)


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
