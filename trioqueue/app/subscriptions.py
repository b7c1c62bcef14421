"""`app.topics`: the subscriptions in the database, and their dead letters."""

from collections.abc import Iterable

from trioqueue.app.face import Face
from trioqueue.model.checks import check_id, check_name
from trioqueue.model.errors import InvalidJob, JobNotFound, SubscriptionNotFound
from trioqueue.model.filters import JobFilters
from trioqueue.model.messages import SubscriptionInfo, delivery_queue
from trioqueue.model.records import JobRecord
from trioqueue.model.states import State
from trioqueue.store.rows import id_array, to_record


class Topics(Face):
    """By name, so it needs none of the topics' classes."""

    async def subscriptions(self, topic: str | None = None) -> list[SubscriptionInfo]:
        name = None if topic is None else check_name(topic, "the name of a topic", InvalidJob)
        rows = await self._query("list_subscriptions", {"topic": name})
        return [SubscriptionInfo(*row) for row in rows]

    async def unsubscribe(self, topic: str, subscription: str) -> int:
        """Remove a subscription, and all that it has yet to receive. Returns how many that was."""
        queue = delivery_queue(topic, subscription)
        [(removed,)] = await self._query("remove_subscription", {"queue": queue})
        undelivered = [state for state in State if state is not State.COMPLETED]
        dropped = await self._app.jobs.delete_many(queue=queue, state=undelivered)
        if not removed and not dropped:
            raise _not_found(topic, subscription)
        return dropped

    async def dead_letters(
        self, topic: str, subscription: str, *, limit: int = 100, after: int | None = None
    ) -> list[JobRecord]:
        """One page of the deliveries that used up their attempts, oldest first."""
        queue = await self._known_queue(topic, subscription)
        return await self._app.jobs.list(queue=queue, state="discarded", limit=limit, after=after)

    async def replay(self, topic: str, subscription: str, ids: Iterable[int] | None = None) -> int:
        """Deliver all dead letters again, or those with these ids, each with all its attempts."""
        queue = await self._known_queue(topic, subscription)
        if ids is None:
            dead_letters = JobFilters(queue=queue, state="discarded")
            return await self._app.jobs._change_all(self._replay, dead_letters)
        wanted = {check_id(id) for id in ids}
        jobs = map(to_record, await self._query("get_jobs", [id_array(wanted)]))
        dead = {job.id for job in jobs if job.queue == queue and job.state is State.DISCARDED}
        if others := wanted - dead:
            raise JobNotFound(f"job {min(others)} is not a dead letter of {queue}")
        return await self._replay(sorted(dead))

    async def _replay(self, ids: list[int]) -> int:
        await self._query("retry_jobs", [id_array(ids), True])
        return len(ids)

    async def _known_queue(self, topic: str, subscription: str) -> str:
        queue = delivery_queue(topic, subscription)
        if all(known.queue != queue for known in await self.subscriptions(topic)):
            raise _not_found(topic, subscription)
        return queue


def _not_found(topic: str, subscription: str) -> SubscriptionNotFound:
    return SubscriptionNotFound(f"topic {topic} has no subscription {subscription}")
