"""`trioqueue topics`."""

from collections.abc import Sequence
from typing import Any

import attrs
import click
from rich.table import Table

from trioqueue import App, QueueStats, SubscriptionInfo, display
from trioqueue.cli import output
from trioqueue.cli.connecting import connected
from trioqueue.cli.jobs.filters import JOB_ID
from trioqueue.cli.listing import ListingGroup

command = ListingGroup("topics", help="List subscriptions, and replay their dead letters.")


@command.command("list")
@output.json_option
@connected
async def list_subscriptions(app: App, as_json: bool) -> None:
    """List each topic's subscriptions. `jobs list --queue QUEUE` lists one's deliveries."""
    stats = await app.queues.stats()

    def describe(subscription: SubscriptionInfo) -> dict[str, Any]:
        queue = stats.get(subscription.queue) or QueueStats(name=subscription.queue)
        counts = {"undelivered": queue.unfinished, "dead_letters": queue.discarded}
        return attrs.asdict(subscription) | {"queue": queue.name} | counts

    described = list(map(describe, await app.topics.subscriptions()))
    output.print_list(described, as_json, _table, "subscriptions")


def _table(subscriptions: Sequence[dict[str, Any]]) -> Table:
    return output.table(
        ["topic~", "subscription~", "queue~", "subscriber", "undelivered>", "dead letters>"],
        (
            [
                *(each["topic"], each["name"], each["queue"], "live" if each["active"] else "none"),
                *(display.count(each[name], True) for name in ("undelivered", "dead_letters")),
            ]
            for each in subscriptions
        ),
    )


@command.command()
@click.argument("topic")
@click.argument("subscription")
@click.argument("ids", type=JOB_ID, nargs=-1)
@output.yes_option
@connected
async def replay(app: App, topic: str, subscription: str, ids: tuple[int, ...], yes: bool) -> None:
    """Deliver a subscription's dead letters again: all of them, or those with these ids."""
    if not ids and (letters := await app.topics.dead_letters(topic, subscription, limit=1)):
        count = await app.jobs.count(queue=letters[0].queue, state="discarded")
        output.confirm(f"Replay {display.plural(count, 'dead letter')}?", yes)
    count = await app.topics.replay(topic, subscription, ids or None)
    click.echo(f"Replayed {display.plural(count, 'dead letter')}.")


@command.command()
@click.argument("topic")
@click.argument("subscription")
@output.yes_option
@connected
async def unsubscribe(app: App, topic: str, subscription: str, yes: bool) -> None:
    """Remove a subscription, with all that it has yet to receive."""
    for known in await app.topics.subscriptions(topic):
        if known.name == subscription:
            count = await app.jobs.count(queue=known.queue)
            count -= await app.jobs.count(queue=known.queue, state="completed")
            output.confirm(f"Remove {known.queue}, and {display.plural(count, 'message')}?", yes)
    count = await app.topics.unsubscribe(topic, subscription)
    click.echo(f"Removed it, and {display.plural(count, 'undelivered message')}.")
