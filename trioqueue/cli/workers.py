"""`trioqueue workers`."""

from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from trioqueue import App, WorkerInfo, display
from trioqueue.cli import output
from trioqueue.cli.connecting import connected
from trioqueue.cli.listing import ListingGroup

command = ListingGroup("workers", help="List the worker processes.")


@command.command("list")
@output.json_option
@connected
async def list_workers(app: App, as_json: bool) -> None:
    """List the running apps, and dead ones whose jobs have yet to be rescued."""
    output.print_list(await app.workers.list(), as_json, _table, "workers")


def _table(workers: Sequence[WorkerInfo]) -> Table:
    return output.table(
        ["process~", "lease", "started", "last seen", "jobs>", "queues~"],
        (
            [
                worker.name,
                Text("live", "green") if worker.live else Text("lapsed", "red"),
                display.relative(worker.started_at),
                display.relative(worker.renewed_at),
                worker.running,
                ", ".join(sorted(worker.queues)),
            ]
            for worker in workers
        ),
    )
