"""Tables for people and JSON for programs. Stored text is never read as markup or escapes."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence

import click
import msgspec
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from trioqueue import State, display

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")

_COLOURS = {
    State.RUNNING: "cyan",
    State.RETRYABLE: "yellow",
    State.COMPLETED: "green",
    State.CANCELLED: "dim",
    State.DISCARDED: "red",
}
# In a pipe, nothing is cut to fit.
_PIPE_WIDTH = 100_000


def console(*, stderr: bool = False) -> Console:
    """Honours NO_COLOR."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPE_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def state(value: State) -> Text:
    return Text(value, _COLOURS.get(value, ""))


def clipped(text: str) -> Text:
    """For a column that may be wrapped: stays on one line, and loses its end instead."""
    return Text(display.printable(text), no_wrap=True, overflow="ellipsis")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A heading that ends in `>` is over numbers; one that ends in `~` may be wrapped."""
    made = Table(box=None, padding=(0, 1, 0, 0), pad_edge=False, header_style="bold")
    for heading in headings:
        made.add_column(
            heading.rstrip(">~"),
            justify="right" if heading.endswith(">") else "left",
            no_wrap=not heading.endswith("~"),
            overflow="fold",
        )
    for row in rows:
        made.add_row(*(c if isinstance(c, Text) else Text(display.printable(c)) for c in row))
    return made


def print_json(value: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value), indent=2))


def print_list[T](
    items: Sequence[T], as_json: bool, render: Callable[[Sequence[T]], RenderableType], noun: str
) -> None:
    if as_json:
        print_json(items)
    else:
        console().print(render(items) if items else f"No {noun}.")


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    try:
        agreed = click.confirm(question, err=True)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        click.echo(err=True)
        agreed = False
    if not agreed:
        raise click.ClickException("nothing was changed; answer y, or pass --yes")
