"""The command line. Systems take turns on one server, so that drift hits them all alike."""

import importlib
import importlib.util
import math
import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks import report
from benchmarks.catalogue import EVERY_PEER, WORKLOADS
from benchmarks.trial import open_trial
from trioqueue.store.embedded import start_embedded

SERVER_SETTINGS = {"shared_buffers": "1GB", "max_connections": "200"}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--size", type=click.IntRange(1), help="Of a run; each workload has a default.")
@click.option("--runs", type=click.IntRange(1), help="The default is 3, or 1 for long workloads.")
@click.option(
    "--system",
    "chosen",
    type=click.Choice(EVERY_PEER),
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
    medians = {}
    with ExitStack() as stack:
        # Not the temporary folder, which may be in memory, where fsync costs nothing.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".benchmark-", dir="."))
        server = start_embedded(Path(folder), settings=SERVER_SETTINGS)
        stack.callback(server.release, timeout=120)
        for name in names or WORKLOADS:
            medians[name] = _measure(server.url, name, size, runs, chosen or EVERY_PEER)
    if chart is not None:
        importlib.import_module("benchmarks.chart").draw(medians, chart)


def _measure(
    url: str, name: str, size: int | None, runs: int | None, chosen: tuple[str, ...]
) -> report.Medians:
    workload = WORKLOADS[name]
    size = size or workload.size
    results: report.Results = {}
    for system in filter(chosen.__contains__, workload.systems):
        if importlib.util.find_spec(system):
            results[system] = []
        else:
            print(f"{system} is not installed, so it is left out")
    report.print_heading(f"{name}, {size:,} {workload.unit}", url, list(results))
    for run in range(1, (runs or workload.runs) + 1):
        for system, measured in results.items():
            module = importlib.import_module(f"benchmarks.systems.{system}")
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
