"""A long campaign: `nox -s faults`."""

import math
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from support.faults import checker, operated_checker
from support.faults.campaign import draw_faults, run_campaign

# Roughly, once outages and rollbacks are taken off.
_TRANSACTIONS_PER_FAULT = 8


@click.command()
@click.option("--seed", default=1, show_default=True)
@click.option("--faults", "count", type=click.IntRange(1), default=500, show_default=True)
@click.option("--jobs", default=1_000_000, show_default=True, help="At least.")
@click.option("--pgbouncer", is_flag=True, help="Put every process behind it, in transaction mode.")
def main(seed, count, jobs, pgbouncer):
    """Run a fleet under faults, and check its history. Exits with 1 on a violation."""
    faults, began = draw_faults(seed, count), time.monotonic()
    plain = math.ceil(jobs / count / _TRANSACTIONS_PER_FAULT)
    with tempfile.TemporaryDirectory(prefix="trioqueue-faults-") as folder:
        history = run_campaign(
            Path(folder), seed, faults, jobs=jobs, plain=plain, pgbouncer=pgbouncer
        )
    jobs, runs = history.jobs.values(), history.runs
    print(f"seed {seed}: {count} faults in {time.monotonic() - began:.0f} s")
    print(*(f"{n} {fault.__name__}" for fault, n in Counter(faults).most_common()), sep=", ")
    print(f"{len(jobs):,} jobs:", dict(Counter(job.state for job in jobs)))
    print("by kind:", dict(Counter(job.kind for job in jobs)))
    print(f"{len(runs):,} starts, {sum(run.is_excused for run in runs):,} in or near an absence")
    print(f"{sum(job.crashes for job in jobs):,} rescues")
    operated = history.operated
    ends = Counter(changes[-1].state for changes in operated.changes.values())
    print(f"{len(operated.changes):,} more jobs in the operator's queue:", dict(ends))
    actions = Counter(f"{action.verb} ({action.ending})" for action in operated.actions)
    print(f"{actions.total():,} actions:", dict(sorted(actions.items())))
    print(f"{len(operated.steps):,} steps committed with their rows")
    for crash in history.pooler_crashes:
        print("PgBouncer was started again after it had exited with", crash)
    if history.stale_traps:
        print("no statement matched the traps", history.stale_traps)
    found = checker.violations(history)
    for promise in checker.PROMISES + operated_checker.PROMISES:
        print(promise.__name__, *found.get(promise.__name__, ["kept"]), sep="\n    ")
    sys.exit(bool(found))


main()
