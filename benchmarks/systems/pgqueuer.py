"""PgQueuer, on the fastest settings found: a pool of 4, batches of 1,000, orjson and uvloop."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import asyncpg
import orjson
import uvloop
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Job, Queries, QueueManager

LAST_UNFINISHED = "select max(id) from pgqueuer"
COUNT_WAITING = "select count(*) from pgqueuer where status = 'queued'"
COUNT_COMPLETED = "select count(distinct job_id) from pgqueuer_log where status = 'successful'"

sleep = asyncio.sleep
gather = asyncio.gather


def run(function, *args):
    return uvloop.run(function(*args))


class Producer:
    def __init__(self, conn):
        self.queries = Queries(AsyncpgDriver(conn))

    async def insert(self, n):
        await self.queries.enqueue("noop", orjson.dumps({"n": n}))

    async def insert_many(self, ns):
        payloads = [orjson.dumps({"n": n}) for n in ns]
        await self.queries.enqueue(["noop"] * len(ns), payloads, [0] * len(ns))


async def install(url):
    async with producers(url, 1) as [producer]:
        await producer.queries.install()


@asynccontextmanager
async def producers(url, count):
    # A connection each: asyncpg's pool would add a reset query to every insert.
    async with AsyncExitStack() as stack:
        conns = [await asyncpg.connect(url) for _ in range(count)]
        for conn in conns:
            stack.push_async_callback(conn.close)
        yield [Producer(conn) for conn in conns]


async def work(url, handle, wait_for_start):
    async with asyncpg.create_pool(url, min_size=4, max_size=4) as pool:
        manager = QueueManager(Queries(AsyncpgPoolDriver(pool)))

        @manager.entrypoint("noop")
        async def noop(job: Job) -> None:
            handle(orjson.loads(job.payload)["n"])

        wait_for_start()
        await manager.run(batch_size=1000)
