"""One process inserts jobs one at a time, with a commit for each, on 1 and on 32 connections."""

import time

from benchmarks.shape import PLAIN

CONNECTIONS = (1, 32)
WARM_UP = 10  # inserts for each connection: pools fill, and statements are prepared


def measure(trial, jobs):
    figures = {
        f"inserts/s, {count} at a time": jobs / trial.call(insert, jobs, count)
        for count in CONNECTIONS
    }
    trial.verify(waiting=sum(jobs + WARM_UP * count for count in CONNECTIONS))
    return figures


async def insert(system, url, parent, jobs, connections):
    async def insert_from(numbers, producer):
        for n in numbers:
            await producer.insert(n)

    async def seconds_for(count):
        numbers, start = iter(range(count)), time.perf_counter()
        await system.gather(*(insert_from(numbers, producer) for producer in producers))
        return time.perf_counter() - start

    async with system.producers(url, connections, PLAIN) as producers:
        await seconds_for(WARM_UP * connections)
        return await seconds_for(jobs)
