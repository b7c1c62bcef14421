"""Finds the due jobs that no live process handles, and says so."""

import logging
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

import trio

from trioqueue.model.settings import Settings
from trioqueue.store import queues
from trioqueue.store.connection.reconnecting import StatementFailed
from trioqueue.store.rows import Queryable

logger = logging.getLogger("trioqueue")

_WARN_EVERY = 60.0
_FRONT = 5000
# The share of its time that the fleet spends on reading every job.
_CENSUS_SHARE = 0.005


async def warn_of_unhandled(db: Queryable, settings: Settings, worker: Callable[[], int]) -> None:
    """Each worker looks at the front of each queue. Now and then, one of them reads all jobs."""
    # Processes that start together get a moment in which to announce their kinds.
    patience, census_at = min(settings.lease, 2.0), 0.0
    while True:
        await trio.sleep(patience)
        with suppress(StatementFailed):
            began = monotonic()
            if began >= census_at and await queues.takes_census(db, worker(), most=_FRONT):
                await queues.store_census(db, await queues.census(db, due_for=patience / 2))
                census_at = began + (monotonic() - began) / _CENSUS_SHARE
            found = await queues.unhandled(db, most=_FRONT, due_for=patience / 2)
            for each in found:
                logger.warning(
                    "%s due jobs of kind %s in queue %s %s",
                    each.jobs if each.jobs < _FRONT else f"{each.jobs} or more",
                    each.kind,
                    each.queue,
                    "are from newer code than any live process has"
                    if each.unfit
                    else "have no handler in any live process",
                )
            await trio.sleep(_WARN_EVERY if found else settings.lease)
