"""`trioqueue top`."""

import math
from collections.abc import Sequence
from typing import Any

import click
import psycopg
import trio
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from trioqueue import Activity, App, QueueStats, TrioqueueError, WorkerInfo, display
from trioqueue.cli import output, queues
from trioqueue.cli.connecting import Seconds, connected

_BARS = " ▁▂▃▄▅▆▇█"
_WINDOW = 200


@click.command("top")
@click.option("--every", type=Seconds(), default="2s", show_default=True)
@output.json_option
@connected
async def command(app: App, every: float, as_json: bool) -> None:
    """Watch the queues until Ctrl+C. Into a pipe, or as JSON, it prints them once."""
    console, snapshot = output.console(), await _read(app)
    if as_json:
        output.print_json(snapshot)
    elif not console.is_terminal:
        console.print(_render(**snapshot))
    else:
        with Live(_render(**snapshot), console=console, screen=True, auto_refresh=False) as live:
            while True:
                live.refresh()
                await trio.sleep(max(every, 0.1))
                try:
                    live.update(_render(**await _read(app)))
                except (TrioqueueError, psycopg.OperationalError) as error:
                    live.update(Text(f"Trying again: {display.printable(error)}", "red"))


async def _read(app: App) -> dict[str, Any]:
    return {
        "stats": list((await app.queues.stats()).values()),
        "activity": await app.queues.activity(_WINDOW),
        "workers": await app.workers.list(),
    }


def _render(
    stats: Sequence[QueueStats], activity: Sequence[Activity], workers: Sequence[WorkerInfo]
) -> RenderableType:
    completed = [period.completed / period.seconds for period in activity]
    failed = [period.failed / period.seconds for period in activity]
    waits = [period.longest_wait for period in activity]
    return Group(
        Text(display.plural(sum(worker.live for worker in workers), "live worker"), "bold"),
        _trend("completed", completed, f"{completed[-1]:,.1f}/s", "green"),
        _trend("failed", failed, f"{failed[-1]:,.1f}/s", "red"),
        _trend("waited", waits, display.duration(waits[-1]), "yellow"),
        "",
        queues.table(stats) if stats else "No queues.",
    )


def _trend(name: str, values: list[float], latest: str, colour: str) -> Text:
    top = max(values) or 1
    bars = "".join(_BARS[math.ceil(8 * value / top)] for value in values)
    return Text.assemble(f"{name:<10}{latest:>11}  ", (bars, colour))
