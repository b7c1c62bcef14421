"""Single inserts through each face, each with a commit of its own; and the test kit's set-up."""

import statistics
import time
from contextlib import asynccontextmanager, closing

import trio
import uvloop

import trioqueue
from benchmarks.shape import PLAIN
from benchmarks.workloads import single_insert
from trioqueue.bridge.loops import run_without_loop

WARM_UP = 50


@asynccontextmanager
async def pooled(app, url):
    async with app.connect():
        yield app.insert


def _blocking(call):
    async def insert(args):
        call(args)

    return insert


@asynccontextmanager
async def blocking(app, url):
    with closing(app.sync):
        yield _blocking(app.sync.insert)


@asynccontextmanager
async def psycopg_connection(app, url):
    import psycopg

    with psycopg.connect(url, autocommit=True) as conn:
        yield _blocking(lambda args: app.sync.insert(args, conn=conn))


@asynccontextmanager
async def asyncpg_connection(app, url):
    import asyncpg

    conn = await asyncpg.connect(url)
    yield lambda args: app.insert(args, conn=conn)
    await conn.close()


@asynccontextmanager
async def sqlalchemy_connection(app, url):
    import sqlalchemy

    url = url.replace("postgresql:", "postgresql+psycopg:")
    with sqlalchemy.create_engine(url, isolation_level="AUTOCOMMIT").connect() as conn:
        yield _blocking(lambda args: app.sync.insert(args, conn=conn))


@asynccontextmanager
async def sqlalchemy_async_connection(app, url):
    from sqlalchemy.ext.asyncio import create_async_engine

    url = url.replace("postgresql:", "postgresql+asyncpg:")
    async with create_async_engine(url, isolation_level="AUTOCOMMIT").connect() as conn:
        yield lambda args: app.insert(args, conn=conn)


@asynccontextmanager
async def django_connection(app, url):
    from django import setup
    from django.conf import settings
    from django.db import connection
    from psycopg.conninfo import conninfo_to_dict

    options = conninfo_to_dict(url)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
    settings.configure(DATABASES={"default": database | {"OPTIONS": options}})
    setup()
    yield _blocking(lambda args: app.sync.insert(args, conn=connection))


@asynccontextmanager
async def plain_sql(app, url):
    import psycopg

    query = "select trioqueue.insert_job('kind0', jsonb_build_object('n', %s::integer))"
    with psycopg.connect(url, autocommit=True) as conn:
        yield _blocking(lambda args: conn.execute(query, [args.n]).fetchone())


def _on_trio(coroutine):
    return trio.run(lambda: coroutine)


# The asyncio faces run on the peer's loop, which is also uvicorn's choice.
FACES = {
    "trio": (_on_trio, pooled),
    "asyncio": (uvloop.run, pooled),
    "app.sync": (run_without_loop, blocking),
    "psycopg": (run_without_loop, psycopg_connection),
    "asyncpg": (uvloop.run, asyncpg_connection),
    "SQLAlchemy": (run_without_loop, sqlalchemy_connection),
    "SQLAlchemy, async": (uvloop.run, sqlalchemy_async_connection),
    "Django": (run_without_loop, django_connection),
    "plain SQL": (run_without_loop, plain_sql),
}


def measure_inserts(trial, jobs):
    if not trial.system.__name__.endswith(".trioqueue"):
        rate = jobs / trial.call(single_insert.insert, jobs, 1)
        return {f"inserts/s, {name}": rate for name in FACES}
    figures = {f"inserts/s, {name}": jobs / trial.call(insert, name, jobs) for name in FACES}
    trial.verify(waiting=len(FACES) * (jobs + WARM_UP))
    return figures


async def insert(system, url, parent, name, jobs):
    [kind], (run, face) = system.declare(PLAIN), FACES[name]

    async def timed():
        async with face(trioqueue.App(url), url) as insert:
            for count in WARM_UP, jobs:
                start = time.perf_counter()
                for n in range(count):
                    await insert(kind(n))
            return time.perf_counter() - start

    return await trio.to_thread.run_sync(run, timed())


def measure_isolation(trial, examples):
    figures = {}
    for jobs, name in enumerate(["ms to start and stop, p50", "ms with one job drained, p50"]):
        with trial.spawn(isolate, examples, jobs) as child:
            figures[name] = child.receive()
            child.wait_for_exit()  # at which the kit removes its server
    return figures


async def isolate(system, url, parent, examples, jobs):
    """Each example starts the app on the kit's own server, works its jobs and stops."""
    from trioqueue import testing

    app, times = trioqueue.App(), []

    @app.handler(system.Noop)
    async def noop(job):
        pass

    for _ in range(examples):
        start = time.perf_counter()
        async with testing.running(app):
            for n in range(jobs):
                await app.insert(system.Noop(n))
                assert [job.state for job in await testing.drain(app)] == ["completed"]
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)
