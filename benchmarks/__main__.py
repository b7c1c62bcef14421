"""The command line. Systems take turns on one server, so that drift hits them all alike."""

import compileall
import importlib
import math
import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

import trioqueue
from benchmarks import lineup, report
from benchmarks.catalogue import ALL_SYSTEMS, WORKLOADS
from benchmarks.trial import open_trial
from trioqueue.store.embedded import start_embedded

# 32 workers may hold 10 connections each, beside their producer's 32.
SERVER_SETTINGS = {"shared_buffers": "1GB", "max_connections": "400"}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--size", type=click.IntRange(1), help="Of a run; each workload has a default.")
@click.option("--runs", type=click.IntRange(1), help="The default is 3, or 1 for long workloads.")
@click.option(
    "--system",
    "chosen",
    type=click.Choice(ALL_SYSTEMS),
    multiple=True,
    help="Measure only this system; may be repeated.",
)
@click.option("--chart", type=click.Path(path_type=Path), help="Draw the rates into this file.")
def main(
    names: tuple[str, ...],
    size: int | None,
    runs: int | None,
    chosen: tuple[str, ...],
    chart: Path | None,
) -> None:
    """Run workloads, or else all of them, on each queue system, and print the medians."""
    # As pip does for the peers. With PYTHONDONTWRITEBYTECODE, each start would compile it again.
    compileall.compile_dir(Path(trioqueue.__file__).parent, quiet=2)
    medians = {}
    with ExitStack() as stack:
        # Not the temporary folder, which may be in memory, where fsync costs nothing.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".benchmark-", dir="."))
        server = start_embedded(Path(folder), settings=SERVER_SETTINGS)
        stack.callback(server.release, timeout=120)
        for name in names or WORKLOADS:
            medians[name] = _measure(server.url, name, size, runs, chosen or ALL_SYSTEMS)
    if chart is not None:
        importlib.import_module("benchmarks.chart").draw(medians, chart)


def _measure(
    url: str, name: str, size: int | None, runs: int | None, chosen: tuple[str, ...]
) -> report.Medians:
    workload = WORKLOADS[name]
    size = size or workload.size
    systems = [system for system in workload.systems if system in chosen]
    entrants = lineup.find(systems, workload.modules)
    results: report.Results = {system: [] for system in entrants}
    versions = {system: entrant.version for system, entrant in entrants.items()}
    report.print_heading(f"{name}, {size:,} {workload.unit}", url, versions)
    for run in range(1, (runs or workload.runs) + 1):
        for system, measured in results.items():
            module = entrants[system].module
            share = module.SHARE if workload.scales else 1
            if share < 1 and run > 1 and not runs:
                continue  # far from the best, so one run tells enough
            with open_trial(url, module) as trial:
                measured.append(workload.measure(trial, math.ceil(size * share)))
            report.print_run(run, system, measured[-1])
    medians = report.medians_of(results)
    report.print_medians(medians)
    return medians


if __name__ == "__main__":
    main()
