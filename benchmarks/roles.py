"""What child processes do in more than one workload."""

import itertools
import time

from benchmarks.shape import PLAIN, PlannedFailure

BATCH = 1000


def batches(jobs):
    return (range(first, min(first + BATCH, jobs)) for first in range(0, jobs, BATCH))


async def install(system, url, parent):
    await system.install(url)


async def insert_in_batches(system, url, parent, jobs, shape=PLAIN):
    """Returns the seconds taken, building and encoding the args included."""
    async with system.producers(url, 1, shape) as [producer]:
        start = time.perf_counter()
        for numbers in batches(jobs):
            await producer.insert_many(numbers)
        return time.perf_counter() - start


def counter(parent, jobs):
    """A handler's body, which tells the parent when it is called for the last time."""
    calls = itertools.count(1)

    def count(n):
        if next(calls) == jobs:
            parent.send(time.process_time() - parent.cpu_at_start)

    return count


async def work(system, url, parent, jobs, shape=PLAIN):
    count, failed = counter(parent, jobs), set()

    def fail_once(n):
        if n % shape.fail_every == 0 and n not in failed:
            failed.add(n)
            raise PlannedFailure(n)
        count(n)

    await system.work(url, shape, fail_once if shape.fail_every else count, parent.wait_for_start)
