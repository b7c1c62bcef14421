"""`trioqueue topics`."""

from collections.abc import Sequence
from typing import Any

import attrs
import click
from rich.table import Table

from trioqueue import App, QueueStats, State, SubscriptionInfo, bulk, display
from trioqueue.cli import output
from trioqueue.cli.connecting import connected
from trioqueue.cli.jobs.filters import JOB_ID
from trioqueue.cli.listing import ListingGroup
from trioqueue.model.messages import delivery_queue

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
    if ids:
        report = bulk.Report(await app.topics.replay(topic, subscription, ids))
    else:
        await app.topics.dead_letters(topic, subscription, limit=1)  # raises for a mistyped name
        counted = await bulk.count(app, "replay", {"queue": delivery_queue(topic, subscription)})
        if counted:
            output.confirm(f"Replay {display.plural(bulk.total(counted), 'dead letter')}?", yes)
        report = await bulk.replay(app, topic, subscription, counted)
    click.echo(report.sentences("Replayed", "dead letter"))


@command.command()
@click.argument("topic")
@click.argument("subscription")
@output.yes_option
@connected
async def unsubscribe(app: App, topic: str, subscription: str, yes: bool) -> None:
    """Remove a subscription, with all that it has yet to receive."""
    queue, done, noun = (
        delivery_queue(topic, subscription),
        "Removed it, and",
        "undelivered message",
    )
    if yes:  # no count is shown, and a busy topic would never be left empty by one
        report = bulk.Report(await app.topics.unsubscribe(topic, subscription))
        click.echo(report.sentences(done, noun))
        return
    undelivered: dict[str, Any] = {"queue": queue, "state": set(State) - {State.COMPLETED}}
    if not (counted := await bulk.count(app, "delete", undelivered)):
        await app.topics.dead_letters(topic, subscription, limit=1)  # raises for a mistyped name
    output.confirm(f"Remove {queue}, and {display.plural(bulk.total(counted), 'message')}?", yes)
    click.echo((await bulk.unsubscribe(app, queue, counted)).sentences(done, noun))
    if kept := await app.jobs.count(**undelivered):
        click.echo(
            f"Kept {display.plural(kept, 'message')} that arrived or changed after the count. "
            "Run this again to remove the rest."
        )
