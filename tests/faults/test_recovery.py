"""Faults that need their moment, or default settings, and so are not left to the campaign."""

import signal
import time
from contextlib import ExitStack, closing

import psycopg
import pytest
import trio

import trioqueue
from support.apps import Work, reaches, until
from support.fleet import Task
from support.postgres import PrivatePostgres
from support.processes import script
from support.proxy import Proxy

SLICE_OF_TIME = "select (date_part('epoch', now()) * 50)::bigint"


async def test_on_default_settings_a_killed_workers_job_restarts_within_20_seconds(app, fleet):
    [victim] = await fleet.start(lease=None)
    async with app.connect():
        await app.insert(Task(seconds=600))
        await until(lambda: fleet.runs)
        await fleet.start(lease=None)
        await fleet.kill(victim)
        killed_at = time.monotonic()
        await until(lambda: fleet.runs[1:])
    print(f"restarted after {fleet.runs[1].start - killed_at:.1f} s")
    assert fleet.runs[1].start - killed_at < 20


FREEZES_BEFORE_ITS_COMMIT = """
import os, signal, trioqueue
from support.apps import Work

app = trioqueue.App(lease=1)

@app.handler(Work)
async def work(job):
    async with app.transaction() as conn:
        await job.complete(conn, "stale")
        print("completing")
        os.kill(os.getpid(), signal.SIGSTOP)

app.run_blocking()
"""


async def test_a_transaction_that_a_frozen_worker_left_open_does_not_keep_its_job(
    make_app, reaped, tmp_path, database_url, schema
):
    app = make_app(lease=1)
    app.handler(Work)(lambda job: "fresh")
    async with app.connect():
        id = (await app.insert(Work())).id
    settings = {"TRIOQUEUE_DATABASE_URL": database_url, "TRIOQUEUE_SCHEMA": schema}
    frozen = reaped(script(FREEZES_BEFORE_ITS_COMMIT, tmp_path, **settings))
    frozen.expect("completing")
    async with app.running(signals=False):
        await app.jobs.wait(id, 30)
        frozen.signal(signal.SIGCONT)
        await trio.to_thread.run_sync(frozen.expect_log, "lost its lease")
        assert (await app.jobs.get(id)).result == "fresh"


async def test_a_result_that_a_failover_undoes_does_not_strand_its_job(
    private_postgres, tmp_path_factory
):
    proceed, ran = trio.Event(), []
    with closing(Proxy(private_postgres.url)) as proxy:
        app = trioqueue.App(proxy.url, lease=2)

        @app.handler(Work)
        async def work(job):
            ran.append(job.id)
            await proceed.wait()

        async with app.running(signals=False):
            id = (await reaches(app, (await app.insert(Work())).id, "running")).id
            folder = tmp_path_factory.mktemp("replica")
            with closing(PrivatePostgres(folder, replica_of=private_postgres)) as behind:
                behind.promote()  # and so never hears of the result
                proceed.set()
                await app.jobs.wait(id, 30)
                proxy.point_at(behind.url)
                private_postgres.crash()
                await until(lambda: len(ran) == 2)
                assert (await app.jobs.wait(id, 30)).state == "completed"
                await app.shutdown.drained()


@pytest.mark.timeout(180)
async def test_a_loaded_worker_outlasts_a_minute_without_its_database(private_postgres, caplog):
    app, ran = trioqueue.App(private_postgres.url), []

    @app.handler(Work)
    async def work(job):
        ran.append(job.id)
        await trio.sleep(0.05)

    async with app.running(signals=False):
        inserted = await app.insert_many([Work()] * 5000)
        await until(lambda: len(ran) > 500)
        await trio.to_thread.run_sync(private_postgres.stop)
        await trio.sleep(60)
        await trio.to_thread.run_sync(private_postgres.start)
        await app.jobs.wait(inserted[-1].id, 30)

        async def is_done():
            return await app.jobs.count(state="completed") == len(inserted)

        await until(is_done)
    assert sorted(ran) == [job.id for job in inserted]
    assert len(caplog.records) <= 4


async def test_of_a_hundred_commits_at_once_few_queue_up_to_notify(app, database_url, schema):
    """A commit that notifies takes a lock on the whole server."""
    async with app.connect():
        with ExitStack() as stack:
            listener, *conns = [
                stack.enter_context(psycopg.connect(database_url, autocommit=True))
                for _ in range(101)
            ]
            listener.execute(f"listen {app._client.database.sql.channel}")
            for conn in conns:
                conn.execute("begin")
            slices = {conn.execute(SLICE_OF_TIME).fetchone() for conn in conns}
            for conn in conns:
                conn.execute(f"select {schema}.insert_job('work')")
            for conn in conns:
                conn.execute("commit")
            listener.execute("select")
            assert len(list(listener.notifies(timeout=0))) == len(slices) < len(conns)
        assert await app.jobs.count() == 100
