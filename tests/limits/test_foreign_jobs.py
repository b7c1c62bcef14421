"""Jobs that a process cannot take are passed once, hide none that it can, and are reported."""

import threading
from datetime import UTC, datetime, timedelta

import pytest
import trio

from support.apps import Work, finish, finish_all, kind, reaches, rows_read, until
from trioqueue import Queue, Snooze

Foreign = kind("foreign")
MANY = 30_000


async def test_those_of_a_limited_key_are_not_read_again_and_again(make_app, database_url, schema):
    url = f"{database_url}&application_name={schema}"
    app = make_app(url, queues={"default": Queue(key_limit=2)})
    app.handler(Work)(lambda job: None)
    async with app.connect():
        await app.insert_many([Foreign()] * MANY, key="k")
    before = await rows_read(database_url, schema)
    async with app.running(signals=False):
        for _ in range(25):
            await finish(app, Work(), key="k")
    assert await rows_read(database_url, schema) - before < 8 * MANY


@pytest.mark.parametrize("why", ["no handler", "no free thread"])
async def test_they_are_not_read_again_and_again(make_app, database_url, schema, why):
    app = make_app(f"{database_url}&application_name={schema}", threads=1)
    gate = threading.Event()

    @app.handler(Work)
    async def work(job):
        pass

    if why == "no free thread":
        app.handler(Foreign)(lambda job: gate.wait() and None)
    async with app.connect():
        await app.insert_many([Foreign()] * MANY)
    before = await rows_read(database_url, schema)
    async with app.running(signals=False):
        # Each of these is behind the cursor, and so needs a scan from the head of the queue.
        for n in range(25):
            await finish(app, Work(), priority=1)
            await finish(app, Work(), priority=-n)
        await app.queues.pause("default")
        gate.set()
    assert await rows_read(database_url, schema) - before < 8 * MANY


async def test_a_job_that_turns_up_among_them_is_found(make_app):
    app, snoozed = make_app(poll_interval=0.1), set()

    @app.handler(Work)
    async def work(job):
        if job.args.n and job.id not in snoozed:
            snoozed.add(job.id)
            raise Snooze(0.01)

    async with app.running(signals=False):
        cancelled = await app.insert(Work(), delay=3600)
        await app.jobs.cancel(cancelled.id)
        async with app.transaction() as slow:
            await app.insert_many([Foreign()] * MANY, conn=None)
            late = await app.insert(Work(), conn=slow)
            await app.jobs.retry(cancelled.id, conn=slow)
            await app.insert_many([Foreign()] * MANY, conn=None)
            for n in range(6):
                await finish(app, Work(n), conn=None, delay=0.2)
        await finish_all(app, [late, cancelled])
        await finish(app, Work(), run_at=datetime.now(UTC) - timedelta(days=1))


async def test_a_job_that_another_worker_hands_back_among_them_is_found(make_app):
    leaving = make_app(shutdown_timeout=0, queues={"default": Queue(1)})
    staying = make_app(poll_interval=0.1)

    @leaving.handler(Work)
    async def stall(job):
        await trio.sleep_forever()

    staying.handler(Work)(lambda job: None)
    async with leaving.running(signals=False):
        first = await leaving.insert(Work())
        await reaches(leaving, first.id, "running")
        await leaving.insert_many([Foreign()] * MANY)
        async with staying.running(signals=False):
            for _ in range(3):
                await finish(staying, Work())
            leaving.shutdown.begin()
            await finish_all(staying, [first])


async def test_an_unhandled_kind_is_reported_however_far_back_it_lies(make_app, caplog):
    app = make_app(lease=1)
    app.handler(Work)(lambda job: None)
    async with app.running(signals=False):
        await app.queues.pause("default")
        await app.insert_many([*[Work()] * 12_000, Foreign(), Foreign(), *[Work()] * 12_000])
        await until(lambda: "2 due jobs of kind foreign in queue default" in caplog.text)
        assert (await app.queues.stats())["default"].unhandled == {"foreign": 2}
        assert "foreign in queue default" in str(await app.diagnose())
        await app.jobs.cancel_many(kind="foreign")
        assert (await app.queues.stats())["default"].unhandled == {}
