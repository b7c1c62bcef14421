"""`trioqueue dev`."""

import os
import signal
import subprocess
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

import click
import trio

from trioqueue import App, display
from trioqueue.bridge.processes.descendants import describe_exit
from trioqueue.cli.connecting import run, schema_option
from trioqueue.cli.loading import split_target
from trioqueue.cli.serving import LOOPBACK, DashboardServer, port_option
from trioqueue.cli.supervision.child import open_child
from trioqueue.cli.supervision.launch import launch
from trioqueue.cli.supervision.watchdog import Watchdog
from trioqueue.model.errors import needs_extra
from trioqueue.runtime.signals import STOP_SIGNALS


@click.command("dev")
@click.argument("target", metavar="MODULE:APP")
@click.option(
    "--database",
    metavar="URL",
    default="embedded",
    show_default=True,
    envvar="TRIOQUEUE_DEV_DATABASE_URL",
    help="Replaces the app's own, and DATABASE_URL.",
)
@schema_option
@port_option
@click.option(
    "--watch",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="Restart for any file in here too. May be repeated.",
)
def command(
    target: str, database: str, schema: str | None, port: int, watch: tuple[Path, ...]
) -> int:
    """Serve the app beside the dashboard, and restart it gracefully when a Python file changes."""
    split_target(target)
    if os.name != "posix":
        raise click.UsageError("dev needs Linux or macOS (on Windows, WSL); use `trioqueue run`.")
    app = App(database, schema=schema, migrate=True)
    environment = {"TRIOQUEUE_LISTEN_ADDR": f"{LOOPBACK}:{os.environ.get('PORT') or 8080}"}
    environment |= os.environ | {
        "TRIOQUEUE_DATABASE_URL": database,
        "TRIOQUEUE_SCHEMA": app.settings.schema,
        # A cached module is judged by the second of its change, and two edits may share one.
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    restarter = _Restarter(target, environment, [path.resolve() for path in watch])
    code: int = run(partial(_serve, app, DashboardServer(app, port), restarter))
    return code


async def _serve(app: App, dashboard: DashboardServer, restarter: _Restarter) -> int:
    with trio.open_signal_receiver(*STOP_SIGNALS) as signals:
        await app.migrate()
        async with app.connect(), dashboard.running(signals=False):
            return await restarter.run(signals)


class _Restarter:
    """Runs the app in a child process, and starts it again when a watched file changes."""

    def __init__(self, target: str, environment: dict[str, str], watched: list[Path]) -> None:
        with needs_extra("dev"):
            import watchfiles

        is_python = watchfiles.PythonFilter()
        is_any = watchfiles.DefaultFilter(ignore_dirs=[*is_python.ignore_dirs, "embedded-postgres"])

        def matters(change: watchfiles.Change, path: str) -> bool:
            is_watched = any(map(Path(path).is_relative_to, watched))
            return (is_any if is_watched else is_python)(change, path)

        self._watch = partial(
            watchfiles.awatch,
            Path.cwd(),
            *watched,
            watch_filter=matters,
            ignore_permission_denied=True,
            # Its first empty answer shows that it has begun to watch.
            yield_on_timeout=True,
            rust_timeout=200,
        )
        self._target = target
        self._environment = environment
        self._watchdog: Watchdog | None = None
        self._interrupted = trio.Event()
        self._stopping = False

    async def run(self, signals: AsyncIterator[int]) -> int:
        code = 0
        async with trio.open_nursery() as nursery:
            await nursery.start(self._watch_files)
            nursery.start_soon(self._watch_signals, signals)
            while not self._stopping:
                self._interrupted = trio.Event()
                code = await self._run_once()
            nursery.cancel_scope.cancel()
        return code

    async def _run_once(self) -> int:
        arguments = ["--adopt", self._target]
        launched = launch(arguments, env=self._environment, stdin=subprocess.DEVNULL)
        async with open_child(launched) as child:
            watchdog = self._watchdog = Watchdog(child)
            if self._interrupted.is_set():
                watchdog.stop(signal.SIGTERM)
            code = await watchdog.run(announce=False)
            await child.hand_back_jobs(interrupted=watchdog.is_past_deadline)
            if self._interrupted.is_set():
                return int(child.has_started and code != 0)
            reason = child.start_failure or f"the app {describe_exit(code)}"
        _say(f"{display.printable(reason)}; waiting for a file to change")
        await self._interrupted.wait()
        return 1

    def _interrupt(self, number: int) -> None:
        self._interrupted.set()
        if self._watchdog is not None:
            self._watchdog.stop(number)

    async def _watch_files(self, task_status: trio.TaskStatus[None]) -> None:
        changes = self._watch()
        await anext(changes)
        task_status.started()
        async for changed in changes:
            if changed and not self._stopping:
                _say(f"{display.printable(Path(min(changed)[1]).name)} changed; restarting")
                self._interrupt(signal.SIGTERM)

    async def _watch_signals(self, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            # Passed on as it is only if repeated: a second Ctrl+C hurries the app.
            self._interrupt(number if self._stopping else signal.SIGTERM)
            self._stopping = True


def _say(text: str) -> None:
    click.echo(f"trioqueue dev: {text}", err=True)
