"""What a job costs, and how long it waits to start, when single jobs arrive at a steady rate."""

import math
import os
import random
import threading
import time
from contextlib import ExitStack

from benchmarks import cpu
from benchmarks.child import BenchmarkError
from benchmarks.percentiles import p50_and_p99
from benchmarks.shape import PLAIN

HANDLER_SECONDS = (0.025, 0.075)
# So many inserts may be under way at once, so that a slow one does not hold up the next.
LANES = 32
# Enough jobs to prepare each connection's statements and to warm Node's compiler.
WARM_UP_RATE = 500


def measure(trial, seconds, rate, workers):
    jobs = rate * seconds
    warm_up = [(WARM_UP_RATE, math.ceil(WARM_UP_RATE * seconds / 4)), (rate, math.ceil(jobs / 8))]
    total = jobs + sum(count for _, count in warm_up)
    postmaster = cpu.parent_of(trial.value("select pg_backend_pid()"))
    with ExitStack() as stack:
        fleet = [
            stack.enter_context(trial.spawn(work_slowly, HANDLER_SECONDS)) for _ in range(workers)
        ]
        producer = stack.enter_context(
            trial.spawn(insert_steadily, [*warm_up, (rate, jobs)], LANES)
        )
        for child in *fleet, producer:
            child.wait_until_ready()
        for worker in fleet:
            worker.start()

        def cpu_ms():
            in_workers = sum(worker.cpu_seconds() for worker in fleet)
            return 1000 * cpu.of_family(postmaster), 1000 * in_workers

        for _ in warm_up:
            _run_phase(trial, producer)
        before = cpu_ms()
        inserting = _run_phase(trial, producer)
        in_server, in_workers = ((b - a) / jobs for a, b in zip(before, cpu_ms(), strict=True))
        starts = sorted(start for worker in fleet for start in _starts_of(worker))
    trial.verify(completed=total)
    if len(starts) != total:
        raise BenchmarkError(f"expected {total} calls of the handler, but there were {len(starts)}")
    return {
        "CPU ms/job": in_server + in_workers,
        "CPU ms/job, PostgreSQL": in_server,
        "CPU ms/job, workers": in_workers,
        **p50_and_p99(
            [(at - inserted) / 1000 for inserted, at in starts[-jobs:]], "wait to start, "
        ),
        "inserts/s": jobs / inserting,
    }


def _run_phase(trial, producer):
    """Lasts until the last job is saved, so a system that falls behind still pays for them all."""
    producer.start()
    seconds = producer.receive()
    producer.wait_until_ready()
    time.sleep(HANDLER_SECONDS[1])  # polling costs the server CPU
    trial.wait_until_finished(pause=0.05)
    return seconds


def _starts_of(worker):
    worker.start()
    return worker.receive()


def _microseconds():
    return time.monotonic_ns() // 1000


async def insert_steadily(system, url, parent, phases, lanes):
    """A job's `n` is the time of its insert, or the time it was due if no lane was free then."""

    async def lane(due_times):
        for n in due_times:
            if (early := n - _microseconds()) > 0:
                await system.sleep(early / 1e6)
                n = _microseconds()
            producer = idle.pop()  # the one last used, as from a pool
            await producer.insert(n)
            idle.append(producer)

    async with system.producers(url, lanes, PLAIN) as idle:
        for rate, jobs in phases:
            parent.wait_for_start()
            start = _microseconds()
            due_times = iter([start + n * 10**6 // rate for n in range(jobs)])
            await system.gather(*(lane(due_times) for _ in range(lanes)))
            parent.send((_microseconds() - start) / 1e6)
        parent.wait_for_start()  # closing the connections is not part of a job's cost


async def work_slowly(system, url, parent, handler_seconds):
    """When told to start a second time, sends each job's times of insert and start."""
    starts, durations = [], random.Random(os.getpid())

    def handle(n):
        starts.append((n, _microseconds()))
        return durations.uniform(*handler_seconds)

    def report_when_asked():
        parent.receive()
        parent.send(starts)

    def wait_for_start():
        parent.wait_for_start()
        threading.Thread(target=report_when_asked, daemon=True).start()

    await system.work(url, PLAIN, handle, wait_for_start)
