"""`trioqueue jobs retry`, `cancel` and `delete`."""

from typing import Any

import click

from trioqueue import App, DuplicateJob, JobChanged, JobNotFound, State, bulk, display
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
            await _change_each(app, action, list(dict.fromkeys(ids)), yes)
            return
        if counted := await bulk.count(app, action, filters):
            question = f"{action.capitalize()} {display.plural(bulk.total(counted), 'job')}"
            if action == "retry" and (completed := counted.get(State.COMPLETED)):
                question += f", of which {len(completed):,} completed and would run again"
            output.confirm(f"{question}?", yes)
        click.echo((await bulk.change(app, action, counted)).sentences(done))

    return command


async def _change_each(app: App, action: str, ids: list[int], yes: bool) -> None:
    jobs = [await app.jobs.get(id) for id in ids]  # a mistyped id changes nothing
    expected: dict[int, set[State]] = {}
    if action == "retry":
        if completed := [job.id for job in jobs if job.state is State.COMPLETED]:
            output.confirm(_rerun_question(completed), yes)
        # A job that completes meanwhile was not asked about.
        others = set(State) - {State.COMPLETED}
        expected = {job.id: others if job.state in others else {job.state} for job in jobs}
    refusals = []
    for id in ids:
        try:
            job = await getattr(app.jobs, action)(id, state=expected.get(id))
        except (JobChanged, DuplicateJob, JobNotFound) as error:
            refusals.append(str(error))
        else:
            click.echo(f"Job {id} is {'deleted' if job is None else job.state}.")
    if refusals:
        raise click.ClickException("; ".join(refusals))


def _rerun_question(ids: list[int]) -> str:
    if len(ids) == 1:
        return f"Job {ids[0]} has completed. Run it again?"
    return f"Jobs {', '.join(map(str, ids))} have completed. Run them again?"


COMMANDS = [
    _make("retry", "Retried", "Run waiting jobs now, and finished ones again."),
    _make("cancel", "Cancelled", "Cancel unfinished jobs, running ones too."),
    _make("delete", "Deleted", "Delete jobs for good."),
]
