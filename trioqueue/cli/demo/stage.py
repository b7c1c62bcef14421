"""What the demo runs on: a temporary database and two workers, gone however it ends."""

import os
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from pathlib import Path

import click
import trio
from rich.console import Console

from trioqueue.cli.demo import service, shop
from trioqueue.cli.demo.story import Story
from trioqueue.cli.serving import DashboardServer
from trioqueue.cli.supervision.child import open_child
from trioqueue.cli.supervision.launch import launch
from trioqueue.model.errors import sole_leaf

_WORKERS = 2
# Only for a demo that is stuck: it needs about 8 s.
_PATIENCE = 90.0


async def perform(dashboard_port: int | None) -> int:
    """The exit code."""
    if os.name != "posix":
        raise click.ClickException("the demo needs Linux or macOS (on Windows, WSL)")
    console = Console(highlight=False, markup=False, soft_wrap=True)
    # First, so that a missing extra is named before anything starts.
    dashboard = None if dashboard_port is None else DashboardServer(shop.app, dashboard_port)
    # Signals wait in the receiver while the database starts or stops, so neither is cut short.
    with (
        trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals,
        tempfile.TemporaryDirectory(prefix="trioqueue-demo-") as folder,
    ):
        console.print("Starting a temporary PostgreSQL and two worker processes.")
        database = f"embedded:{Path(folder, 'database')}"
        service.app.configure(database=database)
        async with service.app.connect():
            code = await _tell_story(console, Path(folder), database, signals)
            if dashboard is not None and code == 0:
                shop.app.configure(database=database)
                console.print("\nA small shop is now trading. Ctrl+C ends it.")
                async with shop.app.running(signals=False), dashboard.running(signals=False):
                    await anext(signals)
            return code


async def _tell_story(
    console: Console, folder: Path, database: str, signals: AsyncIterator[int]
) -> int:
    code = 0

    async def stop_on_signal(scope: trio.CancelScope) -> None:
        nonlocal code
        code = 128 + await anext(signals)
        scope.cancel()

    log = folder / "workers.log"
    async with AsyncExitStack() as stack:
        output = stack.enter_context(log.open("ab"))
        launch_worker = partial(
            launch,
            [f"{service.__name__}:app"],
            cwd=folder,
            env=os.environ | {"TRIOQUEUE_DATABASE_URL": database},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        workers = [
            await stack.enter_async_context(open_child(launch_worker())) for _ in range(_WORKERS)
        ]
        with _explain_failure(log), trio.fail_after(_PATIENCE):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(stop_on_signal, nursery.cancel_scope)
                await Story(console, folder, workers).tell()
                nursery.cancel_scope.cancel()
    return code


@contextmanager
def _explain_failure(log: Path) -> Iterator[None]:
    try:
        yield
    except Exception as group:
        error = sole_leaf(group)
        if isinstance(error, click.ClickException | trio.TooSlowError):
            click.echo(f"The workers' log:\n{log.read_text(errors='replace')}", err=True)
        if isinstance(error, trio.TooSlowError):
            raise click.ClickException(f"the demo was still going after {_PATIENCE:g} s") from None
        raise error from error.__cause__
