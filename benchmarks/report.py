"""Prints each run, and then the medians and their ratios."""

import os
import platform
import statistics

import psycopg
from rich import box
from rich.console import Console
from rich.table import Table

Figures = dict[str, float]
Results = dict[str, list[Figures]]
Medians = dict[str, Figures]

SUBJECT = "trioqueue"


def print_heading(title: str, url: str, versions: dict[str, str]) -> None:
    with psycopg.connect(url) as conn:
        postgres = conn.info.parameter_status("server_version")
    print(f"{title}: " + ", ".join(f"{system} {version}" for system, version in versions.items()))
    print(
        f"Python {platform.python_version()}, PostgreSQL {postgres}, "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        flush=True,
    )


def print_run(run: int, system: str, figures: Figures) -> None:
    listed = "; ".join(f"{name} {_rounded(value)}" for name, value in figures.items())
    print(f"run {run}, {system}: {listed}", flush=True)


def medians_of(results: Results) -> Medians:
    return {
        system: {name: statistics.median(figures[name] for figures in runs) for name in runs[0]}
        for system, runs in results.items()
    }


def print_medians(medians: Medians) -> None:
    peers = [system for system in medians if system != SUBJECT] if SUBJECT in medians else []
    table = Table("median", box=box.MARKDOWN)
    for heading in [*medians, *(f"ratio to {peer}" for peer in peers)]:
        table.add_column(heading, justify="right")
    for name in next(iter(medians.values()), ()):
        ratios = [f"{medians[SUBJECT][name] / medians[peer][name]:.2f}" for peer in peers]
        table.add_row(name, *(_rounded(figures[name]) for figures in medians.values()), *ratios)
    Console(width=200).print(table)


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
