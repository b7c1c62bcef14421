"""Many tasks, and then many handlers, each insert one job without `conn=`, on default settings."""

import time

import trio

import trioqueue
from benchmarks import roles

WARM_UP = 100  # the pool fills, and statements are prepared


def measure(trial, jobs):
    from_tasks = trial.call(insert_from_tasks, jobs)
    trial.verify(waiting=WARM_UP + jobs)
    trial.start_afresh()
    trial.call(roles.insert_in_batches, jobs)
    last = f"select max(id) from trioqueue.job where id <= {jobs}"
    from_handlers = trial.clear(insert_from_handlers, jobs, last=last).seconds
    trial.verify(waiting=jobs, completed=jobs)
    return {"inserts/s, tasks": jobs / from_tasks, "inserts/s, handlers": jobs / from_handlers}


async def insert_from_tasks(system, url, parent, jobs):
    async def seconds_for(count):
        start = time.perf_counter()
        async with trio.open_nursery() as nursery:
            for n in range(count):
                nursery.start_soon(app.insert, system.Noop(n))
        return time.perf_counter() - start

    async with trioqueue.App(url).connect() as app:
        await seconds_for(WARM_UP)
        return await seconds_for(jobs)


async def insert_from_handlers(system, url, parent, jobs):
    app, count = trioqueue.App(url), roles.counter(parent, jobs)

    @app.handler(system.Noop)
    async def handler(job):
        await app.insert(job.args, queue="unworked")
        count(job.args.n)

    await system.serve(app, parent.wait_for_start)
