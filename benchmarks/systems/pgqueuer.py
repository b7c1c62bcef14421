"""PgQueuer, on the fastest settings found: a pool of 4, batches of 1,000, orjson and uvloop."""

from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta

import asyncpg
import orjson
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Job, Queries, QueueManager
from pgqueuer.errors import RetryRequested

from benchmarks.on_uvloop import gather, run, sleep  # noqa: F401
from benchmarks.shape import PLAIN, PlannedFailure

LAST_UNFINISHED = "select max(id) from pgqueuer"
COUNT_WAITING = "select count(*) from pgqueuer where status = 'queued'"
COUNT_COMPLETED = "select count(distinct job_id) from pgqueuer_log where status = 'successful'"
SHARE = 1


class Producer:
    def __init__(self, conn, shape):
        self.queries = Queries(AsyncpgDriver(conn))
        self.kinds = [kind for kind, _ in shape.routes]  # it has no queues
        self.padding = shape.padding

    async def insert(self, n):
        await self.queries.enqueue(self.kinds[0], orjson.dumps({"n": n}))

    async def insert_many(self, ns):
        kinds = [self.kinds[n % len(self.kinds)] for n in ns]
        payloads = [orjson.dumps({"n": n, **self.padding}) for n in ns]
        await self.queries.enqueue(kinds, payloads, [0] * len(ns))


async def install(url):
    async with producers(url, 1, PLAIN) as [producer]:
        await producer.queries.install()


@asynccontextmanager
async def producers(url, count, shape):
    # A connection each: asyncpg's pool would add a reset query to every insert.
    async with AsyncExitStack() as stack:
        conns = [await asyncpg.connect(url) for _ in range(count)]
        for conn in conns:
            stack.push_async_callback(conn.close)
        yield [Producer(conn, shape) for conn in conns]


async def work(url, shape, handle, wait_for_start):
    async def handler(job: Job) -> None:
        if shape.wait:
            await sleep(shape.wait)
        try:
            if seconds := handle(orjson.loads(job.payload)["n"]):
                await sleep(seconds)
        except PlannedFailure as error:
            raise RetryRequested from error

    async with asyncpg.create_pool(url, min_size=4, max_size=4) as pool:
        manager = QueueManager(Queries(AsyncpgPoolDriver(pool)))
        for kind, _ in shape.routes:
            manager.entrypoint(kind, concurrency_limit=shape.global_limit or 0)(handler)
        # It refuses a batch of more than half its concurrency.
        batch = shape.concurrency // 2 if shape.concurrency else 1000
        wait_for_start()
        await manager.run(
            batch_size=batch,
            max_concurrent_tasks=shape.concurrency or 0,  # 0 is no limit
            log_aggregation_interval=timedelta(0),  # no statistics, which nothing here reads
        )
