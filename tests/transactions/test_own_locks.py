"""A call that would wait for its own caller's transaction raises. Any other wait goes on."""

import asyncio

import psycopg
import pytest
import trio

import trioqueue
from support.apps import PATIENCE, Work, finish, kind, sql, until

Single = kind("single", unique=trioqueue.Unique())


def refused():
    return pytest.raises(trioqueue.UsageError, match="would wait for ever")


@pytest.mark.parametrize("run", [trio.run, lambda main: asyncio.run(main())], ids=["trio", "aio"])
def test_a_change_outside_the_transaction_that_locked_its_rows(make_app, any_url, run):
    app = make_app(any_url)

    async def main():
        async with app.connect():
            job = await app.insert(Work())
            async with app.transaction() as conn:
                await app.jobs.cancel(job.id)
                await app.queues.pause("default", conn=conn)
                await app.insert(Single(), conn=conn)
                for call in [
                    lambda: app.jobs.cancel(job.id, conn=None),
                    lambda: app.jobs.retry(job.id, conn=None),
                    lambda: app.jobs.delete_many(all=True, conn=None),
                    lambda: app.queues.resume("default", conn=None),
                    lambda: app.insert(Single(), conn=None),
                ]:
                    with refused():
                        await call()
                async with app.transaction() as inner:
                    with refused():
                        await app.jobs.delete(job.id)
                    with refused():
                        await app.insert(Single(), conn=inner)
                    await app.insert(Work(), conn=inner)
            assert await app.jobs.count() == 3

    run(main)


async def test_a_change_from_a_child_task_a_thread_or_another_driver(app, database_url):
    async def child():
        with refused():
            await app.jobs.cancel(job.id)

    def thread():
        with refused():
            app.sync.jobs.cancel(job.id)
        with psycopg.connect(database_url) as conn, refused():
            app.sync.jobs.cancel(job.id, conn=conn)

    async with app.connect():
        job = await app.insert(Single())
        async with app.transaction() as conn:
            assert (await app.insert(Single(), conn=conn)).id == job.id
            async with trio.open_nursery() as nursery:
                nursery.start_soon(child)
            await trio.to_thread.run_sync(thread)
            assert (await app.jobs.cancel(job.id)).state == "cancelled"


async def test_waiting_for_a_job_that_the_transaction_holds_up(make_app, any_url):
    app = make_app(any_url, queues={"ordered": trioqueue.Queue(ordered=True)})
    app.handler(Work)(lambda job: None)
    async with app.running(signals=False):
        await app.queues.pause("paused")
        paused = await app.insert(Work(), queue="paused")
        parent = await app.insert(Work(), delay=3600)
        child = await app.insert(Work(), after=[parent.id])
        original = await app.insert(Single(), delay=3600)
        head = await app.insert(kind("unhandled")(), queue="ordered", key="k")
        behind = await app.insert(Work(), queue="ordered", key="k")
        finished = await finish(app, Work())
        async with app.transaction() as conn:
            new = await app.insert(Work(), conn=conn)
            await app.insert(Single(), conn=conn)
            await app.jobs.retry_many(ids=[parent.id, finished.id])
            await app.jobs.cancel(head.id)
            await app.queues.resume("paused", conn=conn)
            for job in new, parent, child, original, finished, behind, paused:
                with refused():
                    await app.jobs.wait(job.id, 5)
            assert (await finish(app, Work(), conn=None)).state == "completed"
        assert (await app.jobs.wait(behind.id, PATIENCE)).state == "completed"


async def test_a_lock_of_someone_elses_is_waited_for(app, database_url):
    async def release(other):
        await until(lambda: sql(database_url, "select 1 from pg_locks where not granted"))
        await trio.sleep(0.3)  # for the deadlock check to look
        other.rollback()

    async with app.connect():
        job = await app.insert(Work())
        with psycopg.connect(database_url) as other:
            app.sync.jobs.delete(job.id, conn=other)
            async with app.transaction(), trio.open_nursery() as nursery:
                nursery.start_soon(release, other)
                assert (await app.jobs.cancel(job.id, conn=None)).state == "cancelled"


@pytest.mark.parametrize("run", [trio.run, lambda main: asyncio.run(main())], ids=["trio", "aio"])
def test_joining_a_connection_that_is_streaming(app, run):
    async def main():
        async with app.connect(), app.transaction() as conn:
            async for _ in conn.cursor().stream("select 1"):
                with refused():
                    await app.jobs.count()
                assert await app.jobs.count(conn=None) == 0
            assert await app.jobs.count() == 0

    run(main)


async def test_completing_a_job_that_an_outer_transaction_has_locked(app):
    @app.handler(Work)
    async def work(job):
        async with app.transaction():
            await app.jobs.retry(job.id)
            with refused(), trio.fail_after(5):
                async with app.transaction() as inner:
                    await job.complete(inner)
        async with app.transaction() as conn:
            await job.complete(conn)

    async with app.running(signals=False):
        assert (await finish(app, Work(), max_attempts=1)).errors == []
