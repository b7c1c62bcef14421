"""Prints each run, and then the medians and their ratios."""

import os
import platform
import statistics
from importlib.metadata import version

import psycopg
import rich
from rich import box
from rich.table import Table

Figures = dict[str, float]
Results = dict[str, list[Figures]]

SUBJECT = "trioqueue"


def print_heading(title: str, url: str, systems: list[str]) -> None:
    with psycopg.connect(url) as conn:
        postgres = conn.info.parameter_status("server_version")
    print(f"{title}: " + ", ".join(f"{system} {version(system)}" for system in systems))
    print(
        f"Python {platform.python_version()}, PostgreSQL {postgres}, "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        flush=True,
    )


def print_run(run: int, system: str, figures: Figures) -> None:
    listed = "; ".join(f"{name} {_rounded(value)}" for name, value in figures.items())
    print(f"run {run}, {system}: {listed}", flush=True)


def print_medians(results: Results) -> None:
    peers = [system for system in results if system != SUBJECT] if SUBJECT in results else []
    table = Table("median", box=box.MARKDOWN)
    for heading in [*results, *(f"{SUBJECT} / {peer}" for peer in peers)]:
        table.add_column(heading, justify="right")
    for name in next(iter(results.values()))[0]:
        medians = {
            system: statistics.median(figures[name] for figures in runs)
            for system, runs in results.items()
        }
        ratios = [f"{medians[SUBJECT] / medians[peer]:.2f}" for peer in peers]
        table.add_row(name, *map(_rounded, medians.values()), *ratios)
    rich.print(table)


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"
