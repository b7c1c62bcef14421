"""The options that choose jobs."""

from collections.abc import Callable
from typing import Any

import click

from trioqueue import State

JOB_ID = click.IntRange(0, 2**63 - 1)


def filter_options[Command: Callable[..., Any]](command: Command) -> Command:
    for name in "tag", "key", "kind", "queue":
        command = click.option(f"--{name}", help=f"Only jobs with this {name}.")(command)
    states = click.Choice([state.value for state in State], case_sensitive=False)
    return click.option("--state", type=states, multiple=True, help="May be repeated.")(command)


def given(filters: dict[str, Any]) -> dict[str, Any]:
    """An empty string is kept, and refused later: an unset shell variable must not mean all."""
    return {name: value for name, value in filters.items() if value not in (None, ())}
