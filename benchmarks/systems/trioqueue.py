"""trioqueue, on its default settings."""

from contextlib import asynccontextmanager

import attrs
import trio

import trioqueue

# The public view would read the finished jobs too.
LAST_UNFINISHED = "select max(id) from trioqueue.job"
COUNT_WAITING = "select count(*) from trioqueue.jobs where state = 'available'"
COUNT_COMPLETED = "select count(*) from trioqueue.jobs where state = 'completed'"

run = trio.run
sleep = trio.sleep


@trioqueue.job("noop")
@attrs.frozen
class Noop:
    n: int


@attrs.frozen
class Producer:
    app: trioqueue.App

    async def insert(self, n):
        await self.app.insert(Noop(n))

    async def insert_many(self, ns):
        await self.app.insert_many([Noop(n) for n in ns])


async def gather(*coroutines):
    async with trio.open_nursery() as nursery:
        for coroutine in coroutines:
            nursery.start_soon(lambda started: started, coroutine)


async def install(url):
    async with producers(url, 1):
        pass


@asynccontextmanager
async def producers(url, count):
    app = trioqueue.App(database=url, pool_size=count)
    async with app.connect():
        await app.jobs.count()  # connections open on demand
        yield [Producer(app)] * count


async def work(url, handle, wait_for_start):
    app = trioqueue.App(database=url)

    @app.handler(Noop)
    async def noop(job: trioqueue.Job[Noop]) -> None:
        handle(job.args.n)

    async with app.connect():
        await app.jobs.count()
    # running() opens the engine's own connections, so trioqueue is charged for those.
    wait_for_start()
    async with app.running():
        await trio.sleep_forever()
