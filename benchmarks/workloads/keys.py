"""Queues that heed keys or have limits: their rates, and pick-up beside jobs that cannot start."""

import statistics
import time

import attrs
import psycopg
import trio

import trioqueue
from benchmarks import history, roles
from benchmarks.workloads.backlog import plain_rate

PICKUPS = 100
# No worker reaches it, so what is measured is the cost of counting.
_HIGH_RATE = trioqueue.Rate(1_000_000, per=1)
LIMITS = {
    "ordered": {"ordered": True},
    "global_limit": {"global_limit": 100},
    "key_limit": {"key_limit": 2},
    "rate": {"rate": _HIGH_RATE},
    "key_rate": {"key_rate": _HIGH_RATE},
    "fair": {"fair": True},
}


@trioqueue.job("keyed", key="key")
@attrs.frozen
class Keyed:
    n: int
    key: int


@trioqueue.job("foreign")
@attrs.frozen
class Foreign:
    n: int


def measure_few_keys(trial, jobs):
    return {
        f"jobs/s, ordered, {keys} key{'s' * (keys > 1)}": _rate(trial, jobs * keys, "ordered", keys)
        for keys in (1, 10)
    }


def measure_many_keys(trial, jobs):
    plain = plain_rate(trial, jobs)
    return {"jobs/s, plain": plain} | {
        f"% {limit}, {keys:,} keys": 100 * _rate(trial, jobs, limit, keys) / plain
        for limit, keys in [("ordered", 1000), ("fair", 10_000)]
    }


def measure_behind_a_snapshot(trial, jobs):
    """The rate over the last tenth of the jobs, when the snapshot has held back the most rows."""
    figures = {}
    for limit in LIMITS:
        usual = _rate(trial, jobs // 10, limit, 1000)
        with psycopg.connect(trial.url) as backup:
            backup.execute("set transaction isolation level repeatable read; select txid_current()")
            trial.call(insert, limit, 1000, jobs)
            trial.execute("analyze")
            held = trial.call(last_tenth, limit, jobs)
        trial.verify(completed=jobs)
        trial.start_afresh()
        figures[f"% {limit}"] = 100 * held / usual
    return figures


def measure_pickup(trial, count):
    figures = {}
    for name, obstacle in [("nothing", None), ("held-up keys", hold_up), ("foreign jobs", crowd)]:
        if obstacle is not None:
            trial.call(obstacle, count)
            history.let_settle(trial)
        delays = trial.call(pick_up, "ordered" if obstacle is hold_up else None, count)
        trial.start_afresh()
        figures[f"ms beside {name}, p50"] = statistics.median(delays)
        figures[f"ms beside {name}, p95"] = statistics.quantiles(delays, n=20)[-1]
    return figures


def _rate(trial, jobs, limit, keys):
    trial.call(insert, limit, keys, jobs)
    seconds = trial.clear(work, limit, jobs).seconds
    trial.verify(completed=jobs)
    trial.start_afresh()
    return jobs / seconds


def _app(url, limit, handle=None):
    app = trioqueue.App(url, queues={"default": trioqueue.Queue(**LIMITS.get(limit, {}))})
    if handle is not None:

        @app.handler(Keyed)
        async def handler(job):
            handle(job.args.n)

    return app


async def insert(system, url, parent, limit, keys, jobs):
    async with _app(url, limit).running(signals=False) as app:
        for numbers in roles.batches(jobs):
            await app.insert_many([Keyed(n, n % keys) for n in numbers])


async def work(system, url, parent, limit, jobs):
    await system.serve(_app(url, limit, roles.counter(parent, jobs)), parent.wait_for_start)


async def last_tenth(system, url, parent, limit, jobs):
    left, times, done = jobs, [], trio.Event()

    def handle(n):
        nonlocal left
        left -= 1
        if left in (jobs // 10, 0):
            times.append(time.perf_counter())
        if not left:
            done.set()

    async with _app(url, limit, handle).running(signals=False):
        await done.wait()
    return jobs // 10 / (times[1] - times[0])


async def hold_up(system, url, parent, keys):
    """Each key's first job is not yet due, as after a failure, and a second waits behind it."""
    async with _app(url, "ordered", lambda n: None).running(signals=False) as app:
        for numbers in roles.batches(keys):
            jobs = [Keyed(n, n) for n in numbers]
            await app.insert_many(jobs, delay=86_400)
            await app.insert_many(jobs)
        # These have all run only when the worker has been through all the keys.
        last = await app.insert_many(Keyed(0, -n) for n in range(1, min(keys, 5000) + 1))
        for job in last:
            await app.jobs.wait(job.id)


async def crowd(system, url, parent, jobs):
    async with trioqueue.App(url).connect() as app:
        for numbers in roles.batches(jobs):
            await app.insert_many(map(Foreign, numbers))


async def pick_up(system, url, parent, limit, count):
    started, starts = trio.open_memory_channel(1)
    app, delays = _app(url, limit, lambda n: started.send_nowait(time.perf_counter())), []
    async with app.running(signals=False):
        await trio.sleep(count / 500_000)  # it passes foreign jobs once
        for key in range(1, min(count + 1, PICKUPS) + 1):
            await trio.sleep(0.05)
            inserted = time.perf_counter()
            await app.insert(Keyed(0, -key))
            delays.append(1000 * (await starts.receive() - inserted))
    return delays
