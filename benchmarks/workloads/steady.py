"""One process inserts in batches while another works, as fast as the two can go together."""

import itertools
import multiprocessing
import time

from benchmarks.roles import BATCH
from benchmarks.shape import PLAIN

# The producer stays this far ahead at most, so that the rate is that of both.
MOST_WAITING = 20_000


def measure(trial, seconds):
    handled = multiprocessing.get_context("spawn").RawValue("q")
    with trial.spawn(work, handled) as worker, trial.spawn(insert, handled, seconds) as producer:
        for child in worker, producer:
            child.wait_until_ready()
        for child in worker, producer:
            child.start()
        marks = [(time.perf_counter(), 0)]
        for _ in range(5):
            time.sleep(seconds / 5)
            marks.append((time.perf_counter(), handled.value))
        inserted = producer.receive()
        trial.wait_until_finished(pause=0.1)
        memory = worker.peak_memory_mib()
    trial.verify(completed=inserted)
    rates = [(b - a) / (end - start) for (start, a), (end, b) in itertools.pairwise(marks)]
    fifths = {f"jobs/s, fifth {number}": rate for number, rate in enumerate(rates, 1)}
    return {"jobs/s": sum(rates) / len(rates), **fifths, "peak RSS MiB": memory}


async def insert(system, url, parent, handled, seconds):
    async with system.producers(url, 1, PLAIN) as [producer]:
        parent.wait_for_start()
        inserted, end = 0, time.perf_counter() + seconds
        while time.perf_counter() < end:
            if inserted - handled.value >= MOST_WAITING:
                await system.sleep(0.01)
                continue
            await producer.insert_many(range(inserted, inserted + BATCH))
            inserted += BATCH
    return inserted


async def work(system, url, parent, handled):
    calls = itertools.count(1)

    def handle(n):
        if (count := next(calls)) % 100 == 0:
            handled.value = count

    await system.work(url, PLAIN, handle, parent.wait_for_start)
