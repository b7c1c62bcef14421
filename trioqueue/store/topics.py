"""Stores and lists subscriptions."""

from collections.abc import Mapping

from trioqueue.model.messages import SubscriptionInfo
from trioqueue.store.rows import Queryable, fetch, json_text, value


async def declare(db: Queryable, max_attempts: Mapping[str, int]) -> None:
    """By the queue of each subscription, such as `welcome@signups`."""
    rows = [
        dict(zip(("name", "topic"), queue.split("@"), strict=True), max_attempts=attempts)
        for queue, attempts in max_attempts.items()
    ]
    await db.run("declare_subscriptions", [json_text(rows)])


async def subscriptions(db: Queryable, topic: str | None) -> list[SubscriptionInfo]:
    return await fetch(db, SubscriptionInfo, "list_subscriptions", {"topic": topic})


async def remove(db: Queryable, queue: str) -> bool:
    """With its limits, but not its jobs. False if there was none."""
    return bool(await value(db, "remove_subscription", [queue]))
