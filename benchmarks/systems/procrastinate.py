"""Procrastinate, on the fastest settings found: a concurrency of 100, and uvloop."""

from contextlib import asynccontextmanager

import procrastinate

from benchmarks.on_uvloop import gather, run, sleep  # noqa: F401

LAST_UNFINISHED = "select max(id) from procrastinate_jobs where status in ('todo', 'doing')"
COUNT_WAITING = "select count(*) from procrastinate_jobs where status = 'todo'"
COUNT_COMPLETED = "select count(*) from procrastinate_jobs where status = 'succeeded'"
SHARE = 0.02


def connect(url, connections):
    connector = procrastinate.PsycopgConnector(
        conninfo=url, min_size=connections, max_size=max(connections, 10)
    )
    return procrastinate.App(connector=connector).open_async()


def declare(app, shape, handle=None):
    async def handler(n, text=None):
        if shape.wait:
            await sleep(shape.wait)
        handle(n)

    return [app.task(name=kind, queue=queue, retry=2)(handler) for kind, queue in shape.routes]


class Producer:
    def __init__(self, app, shape):
        self.kinds = declare(app, shape)
        self.padding = shape.padding

    async def insert(self, n):
        await self.kinds[0].defer_async(n=n)

    async def insert_many(self, ns):
        for index, kind in enumerate(self.kinds):
            if args := [{"n": n, **self.padding} for n in ns if n % len(self.kinds) == index]:
                await kind.batch_defer_async(*args)


async def install(url):
    async with connect(url, 1) as app:
        await app.schema_manager.apply_schema_async()


@asynccontextmanager
async def producers(url, count, shape):
    async with connect(url, count) as app:
        yield [Producer(app, shape)] * count


async def work(url, shape, handle, wait_for_start):
    async with connect(url, 4) as app:
        declare(app, shape, handle)
        wait_for_start()
        await app.run_worker_async(
            concurrency=shape.concurrency or 100,
            install_signal_handlers=False,
            fetch_job_polling_interval=1,
        )
