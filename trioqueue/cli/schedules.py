"""`trioqueue schedules`."""

from collections.abc import Sequence

import click
from rich.table import Table

from trioqueue import App, ScheduleInfo, display
from trioqueue.cli import output
from trioqueue.cli.connecting import connected
from trioqueue.cli.listing import ListingGroup

command = ListingGroup("schedules", help="List and remove schedules.")


@command.command("list")
@output.json_option
@connected
async def list_schedules(app: App, as_json: bool) -> None:
    """List the schedules. One that no live process declares is inactive."""
    output.print_list(await app.schedules.list(), as_json, _table, "schedules")


def _table(schedules: Sequence[ScheduleInfo]) -> Table:
    return output.table(
        ["name~", "schedule~", "next", "last", "last job>"],
        (
            [
                each.name,
                each.schedule,
                display.relative(each.next_at) if each.active else "inactive",
                display.relative(each.last_at) if each.last_at else "never",
                each.last_job_id or "",
            ]
            for each in schedules
        ),
    )


@command.command()
@click.argument("name")
@connected
async def remove(app: App, name: str) -> None:
    """Forget a schedule. A process that still declares it brings it back."""
    if not await app.schedules.remove(name):
        raise click.ClickException(f"there is no schedule {name!r}; see `trioqueue schedules`")
    click.echo(f"Schedule {name} is removed.")
