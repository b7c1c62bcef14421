"""`trioqueue doctor`."""

from collections.abc import Sequence
from functools import partial

import click
from rich.table import Table
from rich.text import Text

from trioqueue import Finding
from trioqueue.cli import output
from trioqueue.cli.connecting import Seconds, database_options, make_app, run


@click.command("doctor")
@click.option(
    "--patience",
    type=Seconds(),
    default="60s",
    show_default=True,
    help="How long a transaction may stay open.",
)
@output.json_option
@database_options
def command(patience: float, as_json: bool, database: str | None, schema: str | None) -> int:
    """Check the database, and what may hold jobs up. Exits with 1 if it finds a problem."""
    findings = run(partial(make_app(database, schema).diagnose, patience))
    output.print_list(findings, as_json, _table, "findings")
    return 0 if all(finding.ok for finding in findings) else 1


def _table(findings: Sequence[Finding]) -> Table:
    marks = {True: Text("ok", "green"), False: Text("problem", "bold red")}
    return output.table(
        ["check", "result", "detail~"], ([f.check, marks[f.ok], f.detail] for f in findings)
    )
