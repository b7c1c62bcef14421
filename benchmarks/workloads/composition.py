"""Unique inserts, the time from one link of a chain to the next, and the cost of a fan-in."""

import itertools
import statistics
import time

import trioqueue
from benchmarks import roles
from benchmarks.shape import PLAIN


def measure(trial, jobs):
    seconds = []
    for unique in None, trioqueue.Unique():
        seconds.append(trial.call(insert, jobs, unique))
        trial.verify(waiting=jobs)
        trial.start_afresh()
    figures = {
        "inserts/s, plain": jobs / seconds[0],
        "%, unique": 100 * seconds[0] / seconds[1],
        "ms a link of a chain, p50": trial.call(work_a_chain, max(jobs // 500, 2)),
    }
    for width in max(jobs // 40, 1), max(jobs // 10, 2), max(jobs * 2 // 5, 3):
        trial.start_afresh()
        figures[f"µs a job, fan-in of {width:,}"] = trial.call(fan_in, width) / width * 1e6
        trial.verify(completed=width + 1)
    return figures


async def insert(system, url, parent, jobs, unique):
    [kind] = system.declare(PLAIN, unique=unique)
    async with trioqueue.App(url).connect() as app:
        start = time.perf_counter()
        for numbers in roles.batches(jobs):
            await app.insert_many([kind(n) for n in numbers])
        return time.perf_counter() - start


async def work_a_chain(system, url, parent, links):
    app, starts = trioqueue.App(url), []

    @app.handler(system.Noop)
    async def link(job):
        starts.append(time.perf_counter())

    async with app.running(signals=False):
        async with app.transaction() as conn:
            last = await app.insert(system.Noop(0), conn=conn)
            for n in range(links):
                last = await app.insert(system.Noop(n), conn=conn, after=[last])
        await app.jobs.wait(last.id)
    return 1000 * statistics.median(later - start for start, later in itertools.pairwise(starts))


async def fan_in(system, url, parent, width):
    """The seconds from the first insert until the dependant has finished."""
    app = trioqueue.App(url)

    @app.handler(system.Noop)
    async def noop(job):
        pass

    async with app.running(signals=False):
        start = time.perf_counter()
        async with app.transaction() as conn:
            parts = await app.insert_many(map(system.Noop, range(width)), conn=conn)
            whole = await app.insert(system.Noop(0), conn=conn, after=parts)
        await app.jobs.wait(whole.id)
        return time.perf_counter() - start
