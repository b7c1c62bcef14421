"""`trioqueue demo`."""

import sys

import click
import trio

from trioqueue.cli.connecting import forget_settings
from trioqueue.cli.serving import port_option


@click.command("demo")
@click.option("--ui", is_flag=True, help="Then keep a small shop busy behind the dashboard.")
@port_option
def command(ui: bool, port: int) -> None:
    """Work a backlog, retry a failing job and stop a worker in mid-job.

    It runs real worker processes on a temporary PostgreSQL, and removes both afterwards.
    """
    forget_settings()
    # Only now, because creating the app reads the environment.
    from trioqueue.cli.demo.stage import perform

    sys.exit(trio.run(perform, port if ui else None))
