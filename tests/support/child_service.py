"""An app that a child process imports, with resources and plugins. It notes events in a file."""

import asyncio
import contextlib
import os
import time

import trio

import trioqueue


def note(*words):
    with open(os.environ["NOTES"], "a") as file:
        print(os.getpid(), *words, file=file)


@contextlib.contextmanager
def noted(name, seconds=0):
    note("open", name)
    time.sleep(seconds)
    yield name
    note("close", name)


class Noting(trioqueue.Plugin):
    @contextlib.asynccontextmanager
    async def lifespan(self, app):
        with noted("plugin"):
            yield

    def around_handler(self, job):
        return noted(f"job {job.kind}")

    def insert_begin(self, params):
        params.metadata["inserted by"] = os.getpid()

    def flush(self):
        note("flush")


app = trioqueue.App(plugins=[Noting()], process_pool=trioqueue.ProcessPool(1), max_attempts=1)
unused = app.resource(lambda: noted("unused"))
model = app.resource(lambda: noted("model", float(os.environ.get("LOADING_SECONDS", 0))))
reader = app.resource(lambda: noted(f"reader of {model.value}"))
on_a_loop = app.resource(contextlib.AsyncExitStack)


@app.function(runner="process", timeout=0.5)
def read():
    return reader.value


@app.function(runner="process")
def use_async_resource():
    return on_a_loop.value


@app.function(runner="process")
def insert():
    return read.options(delay=3600).sync.insert().id


@app.function(runner="process")
async def wait_on_a_loop(seconds: float):
    job = trioqueue.current_job()
    sleep = asyncio.sleep if job.app.settings.runner == "asyncio" else trio.sleep
    count = await job.step("count", job.app.jobs.count)
    try:
        note("waiting")
        await sleep(seconds)
    finally:
        note("unwound")
    return [count, os.getpid()]
