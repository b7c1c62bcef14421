"""`trioqueue run`. It imports trio and the app late, so that a worker is started early."""

import gc
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

import click

from trioqueue.cli.loading import load_app, split_target

if TYPE_CHECKING:
    from trioqueue import App

_LOG_FORMAT = "%(asctime)s [%(process)d] %(levelname)s %(name)s: %(message)s"


@click.command("run")
@click.argument("target", metavar="MODULE:APP")
@click.option(
    "--only",
    multiple=True,
    metavar="NAME[,NAME...]",
    help="Work only these queues and subscriptions. May be repeated.",
)
@click.option("--listen", metavar="ADDRESS", help="Where to serve HTTP, such as 127.0.0.1:8000.")
@click.option(
    "--processes",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Keep N processes alive, sharing one HTTP port.",
)
@click.option(
    "--no-supervisor",
    is_flag=True,
    help="Serve in this very process, as a debugger or a profiler may need.",
)
@click.option("--parent", type=int, hidden=True)
# For `dev`: the environment's database wins over the app's own.
@click.option("--adopt", is_flag=True, hidden=True)
def command(
    target: str,
    only: tuple[str, ...],
    listen: str | None,
    processes: int | None,
    no_supervisor: bool,
    parent: int | None,
    adopt: bool,
) -> None:
    """Serve the app until SIGTERM or Ctrl+C, then exit with its shutdown's code."""
    if os.getpid() == 1:
        # A container's first process is not sent signals that it has no handler for, so one that
        # came while the app was being imported would be lost.
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    split_target(target)
    names = " ".join(only).replace(",", " ").split()
    if only and not names:
        raise click.UsageError("--only needs at least one name.")
    if processes is not None and no_supervisor:
        raise click.UsageError("--processes needs the supervisor; drop --no-supervisor.")
    if processes is not None and os.name != "posix":
        raise click.UsageError("--processes needs Linux or macOS; start several commands instead.")

    prepare = partial(_prepare, target, names, listen, adopt)
    arguments = [*(f"--only={name}" for name in names), target]
    if parent is not None:
        sys.exit(_serve_as_worker(parent, prepare))
    if no_supervisor or os.name != "posix":
        import trio

        sys.exit(trio.run(prepare().serve).code)
    if processes is not None:
        sys.exit(_supervise_many(prepare(), arguments, processes))
    code = _supervise_one(arguments if listen is None else [f"--listen={listen}", *arguments])
    if code == 128 + signal.SIGTERM:
        # systemd takes death by SIGTERM for a clean stop, but not this exit code.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    sys.exit(code)


def _prepare(target: str, names: list[str], listen: str | None, adopt: bool) -> App:
    from trioqueue import App

    app = load_app(target)
    if adopt:
        given = App().settings
        app.configure(given.database, schema=given.schema, listen_url=given.database)
    if names:
        app.configure(only=names)
    if listen is not None:
        app.configure(listen_addr=listen)
    _set_up_logging()
    return app


def _set_up_logging() -> None:
    handlers = logging.getLogger().handlers + logging.getLogger("trioqueue").handlers
    if all(isinstance(handler, logging.NullHandler) for handler in handlers):
        logging.basicConfig(level=logging.INFO, format=_LOG_FORMAT)


def _serve_as_worker(descriptor: int, prepare: Callable[[], App]) -> int:
    from trioqueue.cli.supervision.guardian import fork_worker

    channel = fork_worker(descriptor)  # before the imports, so that the guardian stays small
    from trioqueue.cli.supervision.worker import serve

    return serve(channel, prepare)


def _supervise_one(arguments: list[str]) -> int:
    from trioqueue.cli.supervision.launch import launch

    spared = _adopt_orphans()
    first = launch(arguments)
    # Held until the supervisor has its handlers. It loads while the worker does.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
    import trio

    from trioqueue.cli.supervision.supervisor import Supervisor

    _set_up_logging()
    gc.freeze()  # or the exit would take time to free all those modules
    return trio.run(Supervisor(partial(launch, arguments), spared).run_one, first)


def _supervise_many(app: App, arguments: list[str], processes: int) -> int:
    """This process holds the port, so that clients wait in its queue while a worker is replaced."""
    import trio

    from trioqueue.cli.supervision.launch import launch
    from trioqueue.cli.supervision.supervisor import Supervisor

    with ExitStack() as stack:
        listener = None
        if app.serves_http:
            from trioqueue.runtime.http import listener as ports

            listener = stack.enter_context(ports.open_listener(app.settings))

        async def close_port() -> None:
            """To new clients, just before the workers take the last ones from it."""
            if listener is not None:
                await trio.sleep(max(app.settings.keep_accepting - ports.HANDSHAKE_SECONDS, 0))
                ports.refuse_new_connections(listener, app.settings)
                listener.close()

        launch_one = partial(launch, arguments, listener, stdin=subprocess.DEVNULL)
        return trio.run(Supervisor(launch_one, _adopt_orphans()).run_many, processes, close_port)


def _adopt_orphans() -> list[int]:
    """Returns what is under this process already, as after a script's `sidecar & exec ...`."""
    from trioqueue.bridge.processes import descendants

    descendants.adopt_orphans()
    return [process.pid for process in descendants.descendants()]
