"""The same jobs as an `@app.function` and as a class with a handler, in turn."""

import time

import attrs

import trioqueue
from benchmarks import roles

# Single inserts are a hundred times slower than those in bulk.
SINGLE_SHARE = 50


@trioqueue.job("resize")
@attrs.frozen
class Resize:
    photo: int
    size: str = "large"


def measure(trial, jobs):
    classes, functions = (_rates(trial, jobs, form) for form in ("class", "function"))
    figures = {}
    for name, rate in classes.items():
        figures[f"{name}, classes"] = rate
        figures[f"{name}, functions as % of that"] = 100 * functions[name] / rate
    return figures


def _rates(trial, jobs, form):
    rates = {}
    for runner in ("async def", "def"):
        rates["bulk inserts/s"] = jobs / trial.call(insert_in_bulk, form, jobs)
        rates[f"jobs/s, {runner}"] = jobs / trial.clear(work, form, runner, jobs).seconds
        trial.verify(completed=jobs)
        trial.start_afresh()
    few = max(jobs // SINGLE_SHARE, 1)
    rates["single inserts/s"] = few / trial.call(insert_singly, form, few)
    trial.verify(waiting=few)
    trial.start_afresh()
    return rates


def declare(app, form, runner="async def", count=None):
    """Returns what makes the args of a job, and what inserts one."""
    if form == "function":

        async def on_trio(photo: int, size: str = "large"):
            count(photo)

        def blocking(photo: int, size: str = "large"):
            count(photo)

        function = app.function("resize")(blocking if runner == "def" else on_trio)
        return function.args, function.insert

    async def handle_on_trio(job):
        count(job.args.photo)

    def handle_blocking(job):
        count(job.args.photo)

    app.handler(Resize)(handle_blocking if runner == "def" else handle_on_trio)
    return Resize, lambda photo: app.insert(Resize(photo))


async def insert_in_bulk(system, url, parent, form, jobs):
    args, _ = declare(app := trioqueue.App(url), form)
    async with app.connect():
        start = time.perf_counter()
        for numbers in roles.batches(jobs):
            await app.insert_many([args(n) for n in numbers])
        return time.perf_counter() - start


async def insert_singly(system, url, parent, form, jobs):
    _, insert = declare(app := trioqueue.App(url), form)
    async with app.connect():
        start = time.perf_counter()
        for n in range(jobs):
            await insert(n)
        return time.perf_counter() - start


async def work(system, url, parent, form, runner, jobs):
    declare(app := trioqueue.App(url), form, runner, roles.counter(parent, jobs))
    await system.serve(app, parent.wait_for_start)
