"""Oban, on the fastest settings found: a limit of 2,000, uvloop, and fresh statistics."""

from contextlib import asynccontextmanager

import oban
from oban import schema

from benchmarks.on_uvloop import gather, run, sleep  # noqa: F401

LAST_UNFINISHED = """
    select min(id) from (
        select id from oban_jobs where state in ('available', 'executing', 'retryable') limit 1
    ) as first
"""
COUNT_WAITING = "select count(*) from oban_jobs where state = 'available'"
COUNT_COMPLETED = "select count(*) from oban_jobs where state = 'completed'"
SHARE = 0.1


def declare(shape, handle=None):
    async def process(self, job):
        if shape.wait:
            await sleep(shape.wait)
        handle(job.args["n"])

    methods = {"process": process, "backoff": lambda self, job: 0, "__module__": __name__}
    return [oban.worker(queue=queue)(type(kind, (), methods)) for kind, queue in shape.routes]


class Producer:
    def __init__(self, pool, shape):
        self.oban = oban.Oban(pool=pool)
        self.kinds = declare(shape)
        self.padding = shape.padding

    async def insert(self, n):
        await self.oban.enqueue(self.kinds[0].new({"n": n}))

    async def insert_many(self, ns):
        await self.oban.enqueue_many(
            [self.kinds[n % len(self.kinds)].new({"n": n, **self.padding}) for n in ns]
        )


async def install(url):
    async with await oban.Oban.create_pool(url) as pool:
        await schema.install(pool)


@asynccontextmanager
async def producers(url, count, shape):
    async with await oban.Oban.create_pool(url, min_size=count, max_size=count) as pool:
        yield [Producer(pool, shape)] * count


async def work(url, shape, handle, wait_for_start):
    declare(shape, handle)
    queues = dict.fromkeys(shape.queue_names, shape.concurrency or 2000)
    async with await oban.Oban.create_pool(url, min_size=4) as pool:
        wait_for_start()
        async with oban.Oban(pool=pool, queues=queues):
            # Statistics that know of no executing job give its updates a slow plan.
            await sleep(0.3)
            async with pool.connection() as conn:
                await conn.execute("analyze oban_jobs")
            await sleep(10**6)
