"""`trioqueue jobs list` and `show`."""

from collections.abc import Iterator, Sequence
from typing import Any

import click
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from trioqueue import App, JobRecord, StepRecord, display
from trioqueue.cli import output
from trioqueue.cli.connecting import connected
from trioqueue.cli.jobs.filters import JOB_ID, filter_options, given
from trioqueue.model.records import fields_of_record


@click.command("list")
@filter_options
@click.option("--limit", type=click.IntRange(1, 10_000), default=50, show_default=True)
@click.option("--after", type=JOB_ID, metavar="ID", help="The last id of the page before.")
@click.option("--oldest-first", is_flag=True)
@output.json_option
@connected
async def list_jobs(
    app: App, limit: int, after: int | None, oldest_first: bool, as_json: bool, **filters: Any
) -> None:
    """List jobs, newest first."""
    jobs = await app.jobs.list(
        limit=limit, after=after, newest_first=not oldest_first, **given(filters)
    )
    if as_json:
        output.print_json(list(map(fields_of_record, jobs)))
        return
    output.print_list(jobs, False, _table, "jobs")
    if len(jobs) == limit:
        click.echo(f"For more, add --after {jobs[-1].id}", err=True)


def _table(jobs: Sequence[JobRecord]) -> Table:
    def summary(job: JobRecord) -> str:
        problem = display.problem(job)
        return display.shorten(problem, 80) if problem else display.one_line(job.args, 80)

    return output.table(
        ["id>", "kind", "queue", "state", "attempt>", "when", "details~"],
        (
            [
                *(job.id, job.kind, job.queue, output.state(job.state)),
                f"{job.attempt}/{job.max_attempts}",
                display.relative(display.last_change(job)),
                output.clipped(summary(job)),
            ]
            for job in jobs
        ),
    )


@click.command()
@click.argument("id", type=JOB_ID)
@output.json_option
@connected
async def show(app: App, id: int, as_json: bool) -> None:
    """Show a job with its args, result, errors, steps and dependencies."""
    job, steps = await app.jobs.get(id), await app.jobs.steps(id)
    related = {
        "dependencies": await app.jobs.dependencies(id, limit=None if as_json else 100),
        "dependants": await app.jobs.dependants(id),
    }
    if as_json:
        ids = {name: [other.id for other in jobs] for name, jobs in related.items()}
        output.print_json(fields_of_record(job) | {"steps": steps} | ids)
        return
    console = output.console()
    console.print(f"Job {job.id}: {job.kind} in queue {job.queue},", output.state(job.state))
    for name, text in display.facts(job).items():
        console.print(f"  {name:<14}{text}", soft_wrap=True)
    for heading, body in _sections(job, steps, related):
        console.print(f"\n{heading}", style="bold")
        console.print(body, soft_wrap=isinstance(body, Text))


def _sections(
    job: JobRecord, steps: list[StepRecord], related: dict[str, list[JobRecord]]
) -> Iterator[tuple[str, RenderableType]]:
    for name, value in display.values(job).items():
        yield name, Text(display.indented(value))
    if job.result_error:
        yield "No result", Text(display.printable(job.result_error))
    if overrun := job.overrun:
        heading = f"{str(overrun).capitalize()}, since {display.timestamp(overrun.asked_at)}"
        yield heading, Text(display.printable(overrun.stack, "\n"))
    for error in job.errors:
        heading = f"Error on attempt {error.attempt}, {display.timestamp(error.at)}"
        yield heading, Text(display.printable((error.traceback or error.error).rstrip(), "\n"))
    if steps:
        rows = (
            [s.name, display.relative(s.finished_at), display.one_line(s.result)] for s in steps
        )
        yield "Steps", output.table(["name~", "finished", "result~"], rows)
    for name, jobs in related.items():
        if jobs:
            yield name.capitalize(), _table(jobs)
