"""One process inserts in batches while another works, as fast as the two can go together."""

import itertools
import json
import multiprocessing
import statistics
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
        marks, speeds = [(time.perf_counter(), 0)], []
        for _ in range(5):
            speeds.append(machine_speed(seconds / 5))
            marks.append((time.perf_counter(), handled.value))
        inserted = producer.receive()
        trial.wait_until_finished(pause=0.1)
        memory = worker.peak_memory_mib()
    trial.verify(completed=inserted)
    rates = [(b - a) / (end - start) for (start, a), (end, b) in itertools.pairwise(marks)]
    figures = {"jobs/s": statistics.mean(rates), "peak RSS MiB": memory}
    for number, (rate, speed) in enumerate(zip(rates, speeds, strict=True), 1):
        figures[f"jobs/s, fifth {number}"] = rate
        figures[f"the same at the first's machine speed, fifth {number}"] = rate * speeds[0] / speed
    return figures


def machine_speed(seconds):
    """Rounds of a fixed task for each second of CPU, sampled for so long. Shared cores drift."""
    end, costs = time.perf_counter() + seconds, []
    while not costs or time.perf_counter() < end:
        time.sleep(0.1)
        start = time.thread_time()
        json.loads(json.dumps([{"n": n} for n in range(1000)]))
        costs.append(time.thread_time() - start)
    return 1 / statistics.mean(costs)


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
