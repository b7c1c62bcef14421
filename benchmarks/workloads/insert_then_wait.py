"""One process inserts a job, works it and waits for it: the time from `insert` to `wait`'s end."""

import random
import time

import trio

import trioqueue
from benchmarks.percentiles import p50_and_p99

WARM_UP = 20
# Irregular, and long enough for the worker to fall idle.
GAP_SECONDS = (0.005, 0.015)


def measure(trial, jobs):
    delays = trial.call(insert_and_wait, WARM_UP + jobs)
    trial.verify(completed=WARM_UP + jobs)
    return p50_and_p99(delays[WARM_UP:])


async def insert_and_wait(system, url, parent, jobs):
    app, gaps, delays = trioqueue.App(url), random.Random(0), []

    @app.handler(system.Noop)
    async def echo(job):
        return job.args.n

    async with app.running():
        for n in range(jobs):
            await trio.sleep(gaps.uniform(*GAP_SECONDS))
            start = time.perf_counter()
            await app.jobs.wait((await app.insert(system.Noop(n))).id)
            delays.append(1000 * (time.perf_counter() - start))
    return delays
