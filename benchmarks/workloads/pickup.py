"""The time from the call of `insert` in one process to the handler's start in an idle worker."""

import random
import time

from benchmarks.percentiles import p50_and_p99
from benchmarks.shape import PLAIN

WARM_UP = 10
# Irregular, so that inserts cannot fall into step with a worker's poll.
GAP_SECONDS = (0.02, 0.08)


def measure(trial, jobs):
    total = WARM_UP + jobs
    with trial.spawn(work, total) as worker:
        worker.wait_until_ready()
        worker.start()
        trial.call(insert_timestamps, total)
        delays = worker.receive()[WARM_UP:]
        trial.wait_until_finished()
    trial.verify(completed=total)
    return p50_and_p99(delays)


async def insert_timestamps(system, url, parent, jobs):
    gaps = random.Random(0)
    async with system.producers(url, 1, PLAIN) as [producer]:
        for _ in range(jobs):
            await producer.insert(time.time_ns() // 1000)
            await system.sleep(gaps.uniform(*GAP_SECONDS))


async def work(system, url, parent, jobs):
    delays = []

    def handle(inserted_at):
        delays.append((time.time_ns() // 1000 - inserted_at) / 1000)
        if len(delays) == jobs:
            parent.send(delays)

    await system.work(url, PLAIN, handle, parent.wait_for_start)
