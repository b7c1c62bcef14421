"""Jobs of a second each, of which every hundredth kills its process, on default settings.

One worker runs without a supervisor, and is started again as soon as it has died.
"""

import os
import signal
import time

import psutil
import trio

import trioqueue
from benchmarks.child import BenchmarkError
from benchmarks.systems.trioqueue import Noop

_ONE_IN = 100
_PATIENCE = 3600
_KILLS = f"(args ->> 'n')::integer % {_ONE_IN} = {_ONE_IN // 2}"
_UNFINISHED = f"""
    select count(*) filter (where not {_KILLS}), count(*)
    from trioqueue.jobs where finished_at is null
"""
_OUTCOMES = f"""
    select count(*) filter (where {_KILLS} and state <> 'discarded'),
           count(*) filter (where not {_KILLS} and state <> 'completed'),
           count(*) filter (where not {_KILLS} and crashes >= 3),
           sum(crashes) filter (where not {_KILLS})
    from trioqueue.jobs
"""


async def insert(system, url, parent, jobs):
    async with trioqueue.App(url).connect() as app:
        await app.insert_many(map(Noop, range(jobs)))


async def work(system, url, parent, after):
    app = trioqueue.App(url)

    @app.handler(Noop)
    async def handle(job):
        if job.args.n % _ONE_IN == _ONE_IN // 2:
            if after:
                await trio.sleep(after)
            os.kill(os.getpid(), signal.SIGKILL)
        await trio.sleep(1)

    await app.serve()


def measure(trial, jobs, after):
    """A killer strikes `after` that many seconds."""
    trial.call(insert, jobs)
    began, deaths, figures = time.perf_counter(), -1, {}
    while "all finished, s" not in figures:
        deaths += 1
        with trial.spawn(work, after) as child:
            worker = psutil.Process(child.pid)
            while worker.status() != psutil.STATUS_ZOMBIE and "all finished, s" not in figures:
                time.sleep(0.1)
                [(innocent, unfinished)] = trial.execute(_UNFINISHED).fetchall()
                if (seconds := time.perf_counter() - began) > _PATIENCE:
                    raise BenchmarkError(f"{unfinished} jobs were left after {_PATIENCE} s")
                if not innocent:
                    figures.setdefault("innocent ones finished, s", seconds)
                    figures.setdefault("deaths by then", deaths)
                if not unfinished:
                    figures["all finished, s"] = seconds
    [(missed, discarded, with_three, crashes)] = trial.execute(_OUTCOMES).fetchall()
    if missed:
        raise BenchmarkError(f"{missed} jobs that kill their process were not discarded")
    return figures | {
        "deaths": deaths,
        "innocent ones discarded": discarded,
        "with three crashes": with_three,
        "crashes charged to them": crashes,
    }
