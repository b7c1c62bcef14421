"""Which transaction a call joins, and what the rest of the system sees meanwhile."""

import asyncio
import contextlib

import psycopg
import pytest
import trio

import trioqueue
from support.apps import PATIENCE, Work, finish, finish_all, kind, reaches, until

LOOPS = {"trio": trio.run, "asyncio": lambda main: asyncio.run(main())}


async def nothing(job):
    pass


@pytest.mark.parametrize("loop", LOOPS)
def test_replacing_a_job_commits_or_rolls_back_whole(make_app, any_url, loop):
    app = make_app(any_url)

    async def replace(old):
        async with app.transaction() as conn:
            assert (await app.jobs.cancel(old.id)).state == "cancelled"
            new = await app.insert(Work(2), conn=conn)
            assert (await app.jobs.get(new.id)).state == "available"
            assert await app.jobs.count(conn=None) == 1
            yield

    async def main():
        async with app.connect():
            old = await app.insert(Work(1))
            async with contextlib.asynccontextmanager(replace)(old):
                raise psycopg.Rollback
            assert [job.state for job in await app.jobs.list()] == ["available"]
            async with contextlib.asynccontextmanager(replace)(old):
                pass
            assert [job.state for job in await app.jobs.list()] == ["cancelled", "available"]

    LOOPS[loop](main)


async def test_only_the_task_that_opened_it_joins(app, make_app):
    other, seen = make_app(), []

    async def count():
        seen.append(await app.jobs.count())

    async with app.connect(), other.connect(), app.transaction() as conn:
        await app.insert(Work(), conn=conn)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(count)
        seen.append(await trio.to_thread.run_sync(app.sync.jobs.count))
        seen.append(await other.jobs.count())
        async with app.transaction():
            await count()
        await count()
    assert seen == [0, 0, 0, 0, 1]


async def test_conn_none_outlives_a_rollback(app):
    async with app.connect():
        job = await app.insert(Work())
        async with app.transaction():
            await app.jobs.cancel(job.id, conn=None)
            raise psycopg.Rollback
        assert (await app.jobs.get(job.id)).state == "cancelled"


async def test_child_tasks_may_share_the_connection(app):
    async with app.connect():
        inserted = await app.insert_many([Work()] * 20)
        async with app.transaction() as conn, trio.open_nursery() as nursery:
            for job in inserted:
                nursery.start_soon(lambda id: app.jobs.cancel(id, conn=conn), job.id)
        assert await app.jobs.count(state="cancelled") == 20


async def test_a_change_that_the_snapshot_forbids_leaves_the_transaction_usable(app):
    async with app.connect():
        job = await app.insert(Work(), delay=60)
        async with app.transaction() as conn:
            await conn.execute("set transaction isolation level repeatable read")
            kept = await app.insert(Work(), conn=conn)
            await app.jobs.retry(job.id, conn=None)
            with pytest.raises(psycopg.errors.SerializationFailure):
                await app.jobs.cancel(job.id)
        assert await app.jobs.ids(state="available") == [job.id, kept.id]


async def test_hooks_and_dependants_follow_only_a_cancellation_that_commits(make_app, any_url):
    finalized = []

    class Finalize(trioqueue.Plugin):
        def job_finalize(self, job, state):
            finalized.append((job.id, state))

    app = make_app(any_url, plugins=[Finalize()], poll_interval=0.1)
    app.handler(Work)(nothing)
    async with app.running(signals=False):
        parent = await app.insert(Work(), delay=3600)
        child = await app.insert(Work(), after=[parent.id])
        async with app.transaction():
            await app.jobs.cancel(parent.id)
            raise psycopg.Rollback
        async with app.transaction():
            await app.jobs.cancel(parent.id)
            other = await finish(app, Work(), conn=None)
            assert await until(lambda: finalized) == [(other.id, "completed")]
            assert (await app.jobs.get(child.id, conn=None)).state == "pending"
        await reaches(app, child.id, "cancelled")
        await until(lambda: len(finalized) >= 3)
    assert sorted(finalized[1:]) == [(parent.id, "cancelled"), (child.id, "cancelled")]


@pytest.mark.parametrize("change", ["cancel", "delete"])
@pytest.mark.parametrize("commits", [True, False])
async def test_a_running_job_is_stopped_only_by_the_commit(app, change, commits):
    started, go, stopped = trio.Event(), trio.Event(), trio.Event()

    @app.handler(Work)
    async def work(job):
        if job.args.n:
            started.set()
            try:
                await go.wait()
            finally:
                stopped.set()

    async with app.running(signals=False):
        job = await app.insert(Work(1))
        await started.wait()
        async with app.transaction():
            await getattr(app.jobs, change)(job.id)
            await finish(app, Work(), conn=None)
            assert not stopped.is_set()
            if not commits:
                go.set()
                await stopped.wait()
                # Its result waits for the lock, and holds up no other.
                await finish(app, Work(), conn=None)
                raise psycopg.Rollback
        await until(stopped.is_set)
        if not commits:
            job = await app.jobs.wait(job.id, PATIENCE)
            assert (job.state, job.attempt) == ("completed", 1)


async def test_other_work_goes_on_while_every_kind_of_change_stays_open(make_app):
    app = make_app(queues={"default": trioqueue.Queue(global_limit=5)}, poll_interval=0.1)
    topic, Tick, ticks = app.topic("news", Work), kind("tick"), []
    app.handler(Work)(nothing)
    app.handler(Tick)(lambda job: ticks.append(job.args.n))
    topic.subscribe("reader", rate=trioqueue.Rate(100, 0.2))(nothing)
    for n, name in enumerate(["removed", "kept"]):
        app.periodic(name, 0.2, Tick(n))

    async with app.running(signals=False):
        await topic.publish(Work())
        await until(lambda: app.jobs.count(queue="reader@news", state="completed"))
        done = await finish(app, Work())
        parents = await app.insert_many([Work()] * 2, delay=3600)
        await app.insert(Work(), after=[job.id for job in parents])
        async with app.transaction() as conn:
            await app.jobs.cancel(parents[0].id)
            await app.jobs.delete(parents[1].id)
            await app.jobs.retry(done.id)
            await app.queues.pause("default", conn=conn)
            await app.schedules.remove("removed", conn=conn)
            await topic.unsubscribe("reader")
            for _ in range(2):
                await topic.publish(Work(), conn=None)
                first = await app.insert(Work(), conn=None)
                second = await app.insert(Work(), after=[first.id], conn=None)
                assert {job.state for job in await finish_all(app, [first, second])} == {
                    "completed"
                }
                ticks.clear()
                await until(lambda: 1 in ticks)
            raise psycopg.Rollback
