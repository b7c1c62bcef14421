"""The command line. Systems take turns on one server, so that drift hits them all alike."""

import importlib
import pkgutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType

import click

from benchmarks import report, systems, workloads
from benchmarks.trial import open_trial
from trioqueue.store.embedded import start_embedded

SERVER_SETTINGS = {"shared_buffers": "1GB"}


def _modules_in(package: ModuleType) -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(package.__path__)]


def _load(package: ModuleType, name: str) -> ModuleType:
    return importlib.import_module(f"{package.__name__}.{name.replace('-', '_')}")


@click.command()
@click.argument("name", type=click.Choice(_modules_in(workloads)))
@click.option("--jobs", type=click.IntRange(1), help="Jobs in a run; each workload has a default.")
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True)
@click.option(
    "--system",
    "chosen",
    type=click.Choice(_modules_in(systems)),
    multiple=True,
    help="Measure only this system; may be repeated.",
)
def main(name: str, jobs: int | None, runs: int, chosen: tuple[str, ...]) -> None:
    """Run a workload on each queue system, and print the medians."""
    workload = _load(workloads, name)
    jobs = jobs or workload.JOBS
    chosen = getattr(workload, "SYSTEMS", chosen or _modules_in(systems))
    results: report.Results = {system: [] for system in chosen}
    with ExitStack() as stack:
        # Not the temporary folder, which may be in memory, where fsync costs nothing.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".benchmark-", dir="."))
        server = start_embedded(Path(folder), settings=SERVER_SETTINGS)
        stack.callback(server.release, timeout=120)
        report.print_heading(f"{name}, {jobs:,} jobs", server.url, list(results))
        for run in range(1, runs + 1):
            for system, measured in results.items():
                with open_trial(server.url, _load(systems, system)) as trial:
                    measured.append(workload.measure(trial, jobs))
                report.print_run(run, system, measured[-1])
    report.print_medians(results)


if __name__ == "__main__":
    main()
