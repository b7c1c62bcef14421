"""A pool with a process for each core clears a backlog of no-op jobs, or of CPU-bound ones.

The clock runs from the start of the first handler to the end of the last, so neither system is
charged for starting its pool. A system defines `broker(url, folder)`, a context manager that gives
the address of its jobs; `fill(address, jobs, seconds)`; and `work(address)`, which never returns.
"""

import os
import tempfile
import time
from pathlib import Path

from benchmarks.child import PATIENCE, BenchmarkError
from benchmarks.in_pool import CALL, FILE_VARIABLE


def measure_no_ops(trial, jobs):
    return {"jobs/s": jobs / _seconds_to_clear(trial, jobs, 0.0)}


def measure_cpu_bound(trial, jobs, seconds):
    """Only the CPU time of the handlers counts as used."""
    available = _seconds_to_clear(trial, jobs, seconds) * os.process_cpu_count()
    return {"% of the cores": 100 * jobs * seconds / available}


def _seconds_to_clear(trial, jobs, seconds):
    with tempfile.TemporaryDirectory() as folder, trial.system.broker(trial.url, folder) as address:
        calls = Path(folder, "calls")
        calls.write_bytes(bytes(jobs * CALL.size))
        with trial.spawn(fill, jobs, seconds, url=address) as producer:
            producer.receive()
        trial.execute("analyze")
        with trial.spawn(work, str(calls), url=address):
            began, ended = _wait_for_all(calls)
            if hasattr(trial.system, "COUNT_COMPLETED"):
                trial.wait_until_finished()
                trial.verify(completed=jobs)
    return max(ended) - min(began)


def _wait_for_all(calls):
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        time.sleep(0.2)
        noted = memoryview(calls.read_bytes()).cast("d")
        # From the end, so that looking takes next to no CPU from the pool.
        if all(reversed(ended := noted[1::2])):
            return noted[::2], ended
    raise BenchmarkError(f"some handlers had not run after {PATIENCE} s")


async def fill(system, address, parent, jobs, seconds):
    system.fill(address, jobs, seconds)


async def work(system, address, parent, calls):
    os.environ[FILE_VARIABLE] = calls
    system.work(address)
