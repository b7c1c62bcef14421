"""`trioqueue demo`."""

import os
import sys

import click
import trio


@click.command("demo")
def command() -> None:
    """Work a backlog, retry a failing job and stop a worker in mid-job.

    It runs real worker processes on a temporary PostgreSQL, and removes both afterwards.
    """
    # The demo, and its workers, must never reach the user's own database or ports.
    for name in list(os.environ):
        if name.startswith("TRIOQUEUE_") and name != "TRIOQUEUE_POSTGRES_BIN":
            del os.environ[name]
    # Only now, because creating the app reads the environment.
    from trioqueue.cli.demo.stage import perform

    sys.exit(trio.run(perform))
