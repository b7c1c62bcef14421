"""`trioqueue run`."""

import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import click
import trio

from trioqueue import App
from trioqueue.cli.children import Parent
from trioqueue.cli.loading import load_app
from trioqueue.cli.supervisor import Supervisor
from trioqueue.model.errors import TrioqueueError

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
@click.option("--parent", type=int, hidden=True)
# For `dev`: the environment's database wins over the app's own.
@click.option("--adopt", is_flag=True, hidden=True)
def command(
    target: str,
    only: tuple[str, ...],
    listen: str | None,
    processes: int | None,
    parent: int | None,
    adopt: bool,
) -> None:
    """Serve the app until SIGTERM or Ctrl+C, then exit with its shutdown's code."""
    if os.getpid() == 1:
        # A container's first process is not sent signals that it has no handler for, so one that
        # came while the app was being imported would be lost.
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    prepare = partial(_prepare, target, only, listen, adopt)
    if parent is not None:
        sys.exit(_serve_for(Parent(parent), prepare))
    app = prepare()
    if processes is None:
        sys.exit(trio.run(app.serve).code)
    sys.exit(_supervise(app, [*(f"--only={names}" for names in only), target], processes))


def _prepare(target: str, only: tuple[str, ...], listen: str | None, adopt: bool) -> App:
    names = " ".join(only).replace(",", " ").split()
    if only and not names:
        raise click.UsageError("--only needs at least one name.")
    app = load_app(target)
    if adopt:
        given = App().settings
        app.configure(given.database, schema=given.schema, listen_url=given.database)
    if names:
        app.configure(only=names)
    if listen is not None:
        app.configure(listen_addr=listen)
    if not _has_logging():
        logging.basicConfig(level=logging.INFO, format=_LOG_FORMAT)
    return app


def _has_logging() -> bool:
    handlers = logging.getLogger().handlers + logging.getLogger("trioqueue").handlers
    return any(not isinstance(handler, logging.NullHandler) for handler in handlers)


def _supervise(app: App, arguments: list[str], processes: int) -> int:
    if os.name != "posix":
        raise click.UsageError("--processes needs Linux or macOS; start several commands instead.")
    with ExitStack() as stack:
        listener = None
        if app.serves_http:
            from trioqueue.runtime.http.listener import open_listener

            listener = stack.enter_context(open_listener(app.settings))
        return trio.run(Supervisor(arguments, app.settings, listener).run, processes)


def _serve_for(parent: Parent, prepare: Callable[[], App]) -> int:
    try:
        return trio.run(parent.serve, prepare())
    except (TrioqueueError, click.ClickException) as error:
        # The parent says it, once, however many of its children fail in the same way.
        if parent.report_failure(str(error)):
            return 1
        raise
    except Exception as error:
        parent.report_failure(f"the app did not start: {error!r}")
        raise
