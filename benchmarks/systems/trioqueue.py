"""trioqueue, on its default settings."""

from contextlib import asynccontextmanager

import attrs
import trio

import trioqueue
from benchmarks.shape import PLAIN

# The public view would read the finished jobs too.
LAST_UNFINISHED = "select max(id) from trioqueue.job"
COUNT_WAITING = "select count(*) from trioqueue.jobs where state = 'available'"
COUNT_COMPLETED = "select count(*) from trioqueue.jobs where state = 'completed'"
SHARE = 1

run = trio.run
sleep = trio.sleep


def declare(shape, **options):
    fields = {"n": attrs.field(type=int)} | {name: attrs.field(type=str) for name in shape.padding}
    if shape.fail_every:
        options["retry"] = lambda job: 0
    return [
        trioqueue.job(kind, queue=queue, **options)(
            attrs.make_class("Args", fields, frozen=True, slots=True)
        )
        for kind, queue in shape.routes
    ]


[Noop] = declare(PLAIN)


class Producer:
    def __init__(self, app, shape):
        self.app = app
        self.kinds = declare(shape)
        self.padding = shape.padding

    async def insert(self, n):
        await self.app.insert(self.kinds[0](n))

    async def insert_many(self, ns):
        await self.app.insert_many([self.kinds[n % len(self.kinds)](n, **self.padding) for n in ns])


async def gather(*coroutines):
    async with trio.open_nursery() as nursery:
        for coroutine in coroutines:
            nursery.start_soon(lambda started: started, coroutine)


async def install(url):
    await trioqueue.App(url).migrate()


@asynccontextmanager
async def producers(url, count, shape):
    async with trioqueue.App(url, pool_size=count).connect() as app:
        yield [Producer(app, shape)] * count


async def serve(app, wait_for_start):
    async with app.connect():
        wait_for_start()
        # running() opens the engine's own connections, so trioqueue is charged for those.
        async with app.running():
            await trio.sleep_forever()


async def work(url, shape, handle, wait_for_start):
    async def handler(job):
        if shape.wait:
            await trio.sleep(shape.wait)
        if seconds := handle(job.args.n):
            await trio.sleep(seconds)

    def blocking_handler(job):
        handle(job.args.n)

    queue = trioqueue.Queue(shape.concurrency or 100, shape.global_limit)
    runner = "asyncio" if shape.runner == "asyncio" else "trio"
    queues = dict.fromkeys(shape.queue_names, queue)
    app = trioqueue.App(url, queues=queues, runner=runner, keep_completed=shape.keep_completed)
    for kind in declare(shape):
        app.handler(kind)(blocking_handler if shape.runner == "def" else handler)
    await serve(app, wait_for_start)
