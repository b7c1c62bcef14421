"""Uses each feature once, so that one unusual way to the database is tried with them all."""

import attrs
import trio

import trioqueue
from support.apps import Work, at_once, finish, kind, reaches, until

Endless = kind("endless")
Once = kind("once", unique=trioqueue.Unique(), queue="limited", key="n")
Tick = kind("tick")

QUEUES = {"limited": trioqueue.Queue(global_limit=1, key_limit=1, rate=trioqueue.Rate(100))}


@attrs.frozen
class Note:
    text: str


async def take_tour(url, **settings):
    app = trioqueue.App(url, queues=QUEUES, retry=at_once, keep_cancelled=1, **settings)
    notes, received = app.topic("notes", Note, key=lambda note: "one"), []
    app.periodic("tick", 0.2, Tick())

    @app.handler(Work)
    async def work(job):
        double = await job.step("double", lambda: 2 * job.args.n)
        if job.attempt == 1:
            raise ValueError("once")
        async with app.transaction() as conn:
            await job.complete(conn, double)

    @app.handler(Endless)
    async def endless(job):
        await trio.sleep_forever()

    for plain in Once, Tick:
        app.handler(plain)(lambda job: None)

    @notes.subscribe("reader")
    async def read(message):
        received.append(message.data.text)

    async with app.running(signals=False):
        async with app.transaction() as conn:
            first = await app.insert(Work(21), conn=conn, tags=["first"])
            twins = await app.insert_many([Once(), Once()], conn=conn, after=[first])
            await notes.publish_many([Note("a"), Note("b" * 5000)], conn=conn)
        assert [twin.duplicate for twin in twins] == [False, True]
        assert (await app.jobs.wait(twins[0].id, 30)).state == "completed"
        assert [job.result for job in await app.jobs.list(tag="first")] == [42]
        await until(lambda: received == ["a", "b" * 5000])

        running = await reaches(app, (await app.insert(Endless())).id, "running")
        await app.jobs.cancel(running.id)

        async def is_pruned():
            return not await app.jobs.count(kind="endless")

        await until(is_pruned)
        await app.queues.pause("default")
        assert (await app.queues.stats())["default"].paused
        await app.queues.resume("default")
        await until(lambda: app.jobs.count(kind="tick", state="completed"))
        assert (await finish(app, Work(1))).attempt == 2
        assert [worker.live for worker in await app.workers.list()] == [True]
        assert len(await app.queues.activity()) == 120
        await app.jobs.delete(first.id)
    assert app.shutdown.result is trioqueue.ShutdownResult.SUCCESS
    return {finding.check: finding.ok for finding in await app.diagnose()}
