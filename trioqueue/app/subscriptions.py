"""`app.topics`: the subscriptions in the database, and their dead letters."""

from collections.abc import Iterable
from functools import partial

from trioqueue.app.api import Api
from trioqueue.app.jobs import change_all
from trioqueue.model.checks import check_id, check_name
from trioqueue.model.errors import InvalidJob, JobNotFound, SubscriptionNotFound
from trioqueue.model.filters import Selection
from trioqueue.model.messages import SubscriptionInfo, delivery_queue
from trioqueue.model.omitted import OMITTED
from trioqueue.model.records import JobRecord
from trioqueue.model.states import State
from trioqueue.store import jobs, topics

_DEAD = frozenset({State.DISCARDED})


class Topics(Api):
    """By name, so it needs none of the topics' classes."""

    async def subscriptions(
        self, topic: str | None = None, *, conn: object = OMITTED
    ) -> list[SubscriptionInfo]:
        """Those of one topic, or of all."""
        name = None if topic is None else check_name(topic, "the name of a topic", InvalidJob)
        return await topics.subscriptions(self._reader(conn), name)

    async def unsubscribe(self, topic: str, subscription: str, *, conn: object = OMITTED) -> int:
        """Remove a subscription, and all that it has yet to receive. Returns how many that was."""
        db, queue = self._writer(conn), delivery_queue(topic, subscription)
        removed = await topics.remove(db, queue)
        undelivered = Selection(queue=queue, states=frozenset(State) - {State.COMPLETED})
        dropped = await change_all(db, jobs.delete, undelivered)
        if not removed and not dropped:
            raise _not_found(topic, subscription)
        return dropped

    async def dead_letters(
        self,
        topic: str,
        subscription: str,
        *,
        limit: int = 100,
        after: int | None = None,
        conn: object = OMITTED,
    ) -> list[JobRecord]:
        """One page of the deliveries that used up their attempts, oldest first."""
        queue = await self._known_queue(topic, subscription, conn)
        return await self._app.jobs.list(
            queue=queue, state=_DEAD, limit=limit, after=after, conn=conn
        )

    async def replay(
        self,
        topic: str,
        subscription: str,
        ids: Iterable[int] | None = None,
        *,
        conn: object = OMITTED,
    ) -> int:
        """Deliver all dead letters again, or those with these ids, each with all its attempts.

        Returns how many. Raises `JobNotFound`, and replays none, if an id is not a dead letter's.
        """
        db, queue = self._writer(conn), await self._known_queue(topic, subscription, conn)
        wanted = None if ids is None else tuple(sorted({check_id(id) for id in ids}))
        selection = Selection(queue=queue, states=_DEAD, ids=wanted)
        if wanted and (others := set(wanted) - set(await jobs.oldest_ids(db, selection, None))):
            raise JobNotFound(f"job {min(others)} is not a dead letter of {queue}")
        return await change_all(db, partial(jobs.retry, afresh=True), selection)

    async def _known_queue(self, topic: str, subscription: str, conn: object) -> str:
        queue = delivery_queue(topic, subscription)
        if all(known.queue != queue for known in await self.subscriptions(topic, conn=conn)):
            raise _not_found(topic, subscription)
        return queue


def _not_found(topic: str, subscription: str) -> SubscriptionNotFound:
    return SubscriptionNotFound(f"topic {topic} has no subscription {subscription}")
