"""Chancy, on the fastest settings found: the async executor with a concurrency of 2,000, eager
polling, no default plugins and uvloop.
"""

import logging
from contextlib import asynccontextmanager

import chancy

from benchmarks.on_uvloop import gather, run, sleep  # noqa: F401

LAST_UNFINISHED = """
    select min(1) from (
        select from chancy_jobs where state in ('pending', 'running', 'retrying') limit 1
    ) as first
"""
COUNT_WAITING = "select count(*) from chancy_jobs where state = 'pending'"
COUNT_COMPLETED = "select count(*) from chancy_jobs where state = 'succeeded'"
SHARE = 0.2


def connect(url, connections):
    return chancy.Chancy(
        url,
        no_default_plugins=True,
        min_connection_pool_size=connections,
        max_connection_pool_size=max(connections, 10),
        log=logging.getLogger(__name__),
    )


class Producer:
    def __init__(self, app, shape):
        self.app = app
        self.shape = shape

    def job(self, n):
        kind, queue = self.shape.routes[n % self.shape.kinds]
        args = {"n": n, **self.shape.padding}
        return chancy.Job(func=f"{__name__}.{kind}", queue=queue, kwargs=args, max_attempts=2)

    async def insert(self, n):
        await self.app.push(self.job(n))

    async def insert_many(self, ns):
        async for _ in self.app.push_many([self.job(n) for n in ns]):
            pass


async def install(url):
    async with connect(url, 1) as app:
        await app.migrate()


@asynccontextmanager
async def producers(url, count, shape):
    async with connect(url, count) as app:
        yield [Producer(app, shape)] * count


async def work(url, shape, handle, wait_for_start):
    async def handler(n, text=None):
        if shape.wait:
            await sleep(shape.wait)
        handle(n)

    globals().update({kind: handler for kind, _ in shape.routes})  # it finds them by name
    async with connect(url, 4) as app:
        for name in shape.queue_names:
            queue = chancy.Queue(
                name,
                concurrency=shape.concurrency or 2000,
                executor=chancy.Chancy.Executor.Async,
                eager_polling=True,
                polling_interval=1,
            )
            await app.declare(queue, upsert=True)
        wait_for_start()
        async with chancy.Worker(app, register_signal_handlers=False):
            await sleep(10**6)
