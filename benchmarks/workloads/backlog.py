"""One worker process clears a backlog of no-op jobs that was inserted and analysed beforehand."""

import itertools
import time

from benchmarks import roles

JOBS = 100_000


def measure(trial, jobs):
    trial.call(roles.insert_in_batches, jobs)
    trial.analyse()
    with trial.spawn(work, jobs) as worker:
        worker.wait_until_ready()
        wal, start = trial.wal_position(), time.perf_counter()
        worker.start()
        # Polling takes CPU from the worker and the server, so it waits for the last handler.
        worker.receive()
        seconds = trial.wait_until_finished() - start
        figures = {
            "jobs/s": jobs / seconds,
            "WAL bytes/job": (trial.wal_position() - wal) / jobs,
            "peak RSS MiB": worker.peak_memory_mib(),
        }
    trial.verify(completed=jobs)
    return figures


async def work(system, url, parent, jobs):
    calls = itertools.count(1)

    def handle(n):
        if next(calls) == jobs:
            parent.send(None)

    await system.work(url, handle, parent.wait_for_start)
