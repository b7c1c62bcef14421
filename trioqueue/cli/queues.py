"""`trioqueue queues`."""

from collections.abc import Sequence

import click
from rich.console import Group
from rich.text import Text

from trioqueue import App, QueueStats, State, display
from trioqueue.cli import output
from trioqueue.cli.connecting import connected
from trioqueue.cli.listing import ListingGroup
from trioqueue.model.checks import suggest

command = ListingGroup("queues", help="List, pause and resume queues.")

_COLUMNS = [State.AVAILABLE, State.RUNNING, State.RETRYABLE, State.COMPLETED, State.DISCARDED]


def table(queues: Sequence[QueueStats]) -> Group:
    counts = output.table(
        ["queue", *(f"{state}>" for state in _COLUMNS), "later>", "oldest>"],
        (
            [
                queue.name,
                *(display.count(getattr(queue, state), queue.estimated) for state in _COLUMNS),
                display.count(queue.scheduled + queue.pending, queue.estimated),
                "" if queue.oldest_due_age is None else display.duration(queue.oldest_due_age),
            ]
            for queue in queues
        ),
    )
    # Below the table, which fills 80 columns.
    notes = [Text.assemble(f"{q.name}: ", noted) for q in queues if (noted := _notes(q))]
    return Group(counts, *([""] if notes else []), *notes)


def _notes(queue: QueueStats) -> Text:
    notes = [Text("paused", "yellow")] if queue.paused else []
    notes += [
        Text(f"no live worker can run its due {display.printable(kind)} jobs", "red")
        for kind in queue.unhandled
    ]
    return Text(", ").join([*notes, *map(Text, display.limits(queue))])


@command.command("list")
@output.json_option
@connected
async def list_queues(app: App, as_json: bool) -> None:
    """Count each queue's jobs. Counts above 10,000 are estimated."""
    output.print_list(list((await app.queues.stats()).values()), as_json, table, "queues")


@command.command()
@click.argument("name")
@click.option("--new", is_flag=True, help="Accept a queue that has no job and no worker yet.")
@connected
async def pause(app: App, name: str, new: bool) -> None:
    """Start no more of a queue's jobs, in any process. Running ones finish."""
    if not new:
        await _check_exists(app, name)
    await app.queues.pause(name)
    click.echo(f"Queue {name} is paused.")


@command.command()
@click.argument("name")
@connected
async def resume(app: App, name: str) -> None:
    """Undo a pause."""
    await _check_exists(app, name)
    await app.queues.resume(name)
    click.echo(f"Queue {name} is resumed.")


async def _check_exists(app: App, name: str) -> None:
    if name not in (queues := await app.queues.stats()):
        raise click.ClickException(f"there is no queue {name!r}; {suggest(name, queues)}")
