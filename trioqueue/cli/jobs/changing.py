"""`trioqueue jobs retry`, `cancel` and `delete`."""

from typing import Any

import click

from trioqueue import App, display
from trioqueue.bulk import selected
from trioqueue.cli import output
from trioqueue.cli.connecting import connected
from trioqueue.cli.jobs.filters import JOB_ID, filter_options, given


def _make(action: str, done: str, summary: str) -> click.Command:
    @click.command(action, help=f"{summary} Give ids, or filters.")
    @click.argument("ids", type=JOB_ID, nargs=-1)
    @filter_options
    @click.option("--all", "everything", is_flag=True, help="Every job.")
    @output.yes_option
    @connected
    async def command(
        app: App, ids: tuple[int, ...], everything: bool, yes: bool, **filters: Any
    ) -> None:
        filters = given(filters)
        if bool(ids) == bool(filters or everything):
            raise click.UsageError("give either ids, or filters such as --state discarded.")
        if ids:
            await _change_each(app, action, list(dict.fromkeys(ids)))
            return
        count, selection = await selected(app, action, filters)
        if count:
            question = f"{action.capitalize()} {display.plural(count, 'job')}"
            if action == "retry" and "state" not in filters:
                completed = await app.jobs.count(state="completed", **selection)
                question += f", of which {completed:,} completed and would run again" * bool(
                    completed
                )
            output.confirm(f"{question}?", yes)
            count = await getattr(app.jobs, f"{action}_many")(**selection)
        click.echo(f"{done} {display.plural(count, 'job')}.")

    return command


async def _change_each(app: App, action: str, ids: list[int]) -> None:
    for id in ids:
        await app.jobs.get(id)  # a mistyped id changes nothing
    for id in ids:
        job = await getattr(app.jobs, action)(id)
        click.echo(f"Job {id} is {'deleted' if job is None else job.state}.")


COMMANDS = [
    _make("retry", "Retried", "Run waiting jobs now, and finished ones again."),
    _make("cancel", "Cancelled", "Cancel unfinished jobs, running ones too."),
    _make("delete", "Deleted", "Delete jobs for good."),
]
