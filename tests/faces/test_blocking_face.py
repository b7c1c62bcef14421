"""`app.sync`, and the async methods under asyncio, on the app's own pool."""

import asyncio
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

import trioqueue
from support.apps import Work, sql


def public(owner):
    return {name for name in dir(owner) if not name.startswith("_")}


def test_it_needs_no_connect_and_has_every_method(app):
    job = app.sync.insert(Work(1))
    app.sync.queues.pause("default")
    assert app.sync.jobs.get(job.id).args == {"n": 1}
    with pytest.raises(TimeoutError):
        app.sync.jobs.wait(job.id, 0.01)
    assert app.sync.jobs.cancel(job.id).state == app.sync.jobs.wait(job.id).state == "cancelled"
    for name in ("jobs", "queues", "topics", "schedules"):
        assert public(getattr(app, name)) == public(getattr(app.sync, name))


def test_many_threads_share_a_small_pool(make_app, database_url, schema):
    app = make_app(f"{database_url}&application_name={schema}", pool_size=3)
    with ThreadPoolExecutor(12) as threads:
        ids = {job.id for job in threads.map(app.sync.insert, map(Work, range(300)))}
    assert len(ids) == app.sync.jobs.count() == 300
    count = "select count(*) from pg_stat_activity where application_name = %s"
    assert sql(database_url, count, [schema])[0][0] <= 3


def test_a_connection_that_the_server_closed_is_replaced(make_app, database_url, schema):
    app = make_app(f"{database_url}&application_name={schema}")
    app.sync.insert(Work())
    end = "select pg_terminate_backend(pid, 9000) from pg_stat_activity where application_name = %s"
    assert sql(database_url, end, [schema]) == [(True,)]
    app.sync.insert(Work())
    assert app.sync.jobs.count() == 2


def test_forks_and_their_parent_never_share_a_connection(database_url, schema):
    program = """
        import os, sys, attrs, trioqueue

        Work = trioqueue.job("work")(attrs.make_class("Work", {"n": attrs.field(type=int)}))
        app = trioqueue.App(sys.argv[1], schema=sys.argv[2])

        def insert_and_read_back():
            for _ in range(50):
                job = app.sync.insert(Work(os.getpid()))
                assert app.sync.jobs.get(job.id).args == {"n": os.getpid()}

        insert_and_read_back()
        for _ in range(3):
            if os.fork() == 0:
                insert_and_read_back()
                sys.exit()  # through atexit, as gunicorn's workers go
        insert_and_read_back()
        assert [os.wait()[1] for _ in range(3)] == [0] * 3
        print(app.sync.jobs.count())
    """
    command = [sys.executable, "-c", textwrap.dedent(program), database_url, schema]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("250\n", "")


def test_a_plugin_that_awaits_a_loop_is_explained(make_app):
    async def insert_begin(params):
        await asyncio.sleep(0)

    app = make_app(plugins=[trioqueue.plugin(insert_begin=insert_begin)])
    with pytest.raises(trioqueue.UsageError, match="cannot await an event loop"):
        app.sync.insert(Work())
    assert app.sync.jobs.count() == 0


LOOPS = {"trio": trio.run, "asyncio": lambda main: asyncio.run(main())}


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("way_in", ["connect", "running"])
def test_on_a_loop_that_the_app_uses_it_names_the_awaited_method(app, loop, way_in):
    topic = app.topic("news", Work)

    async def main():
        async with app.connect() if way_in == "connect" else app.running(signals=False):
            for name, call in {
                "app.insert": lambda: app.sync.insert(Work()),
                "app.queues.stats": app.sync.queues.stats,
                "topic.publish": lambda: topic.sync.publish(Work()),
            }.items():
                with pytest.raises(trioqueue.UsageError, match=f"`await {name}"):
                    call()
        assert app.sync.jobs.count() == 0

    LOOPS[loop](main)


@pytest.mark.parametrize("runner", LOOPS)
async def test_an_async_handler_is_told_to_await(app, runner):
    @app.handler(Work, runner=runner)
    async def handle(job):
        app.sync.jobs.count()

    async with app.running(signals=False):
        job = await app.jobs.wait((await app.insert(Work(), max_attempts=1)).id)
    assert "await app.jobs.count" in job.errors[0].error


@pytest.mark.parametrize("loop", LOOPS)
def test_on_any_other_loop_it_works(app, loop):
    async def notebook():
        job = app.sync.insert(Work())
        app.sync.jobs.cancel(job.id)
        assert app.sync.jobs.wait(job.id).state == "cancelled"

    LOOPS[loop](notebook)


def test_after_a_crash_an_asyncio_host_is_told_that_the_app_has_shut_down(app):
    @app.task
    async def crash():
        await trio.sleep(0.05)
        raise OSError

    async def main():
        async with app.running(signals=False):
            await app.shutdown.signal()
            await app.shutdown.drained()
            with pytest.raises(trioqueue.UsageError, match="has shut down"):
                await app.insert(Work())

    asyncio.run(main())


def test_asyncio_tasks_share_a_small_pool_and_cancelled_ones_leak_nothing(make_app):
    app = make_app(pool_size=2, pool_timeout=20)

    async def main():
        async with app.connect():
            for steps in range(12):
                doomed = [asyncio.create_task(app.insert(Work(), queue="q")) for _ in range(4)]
                for _ in range(steps):
                    await asyncio.sleep(0)
                for task in doomed:
                    task.cancel()
                await asyncio.wait(doomed)
            jobs = await asyncio.gather(*(app.insert(Work(n)) for n in range(50)))
            assert [(await app.jobs.get(job.id)).args["n"] for job in jobs] == list(range(50))
            async with app.connection(), app.connection():
                pass

    asyncio.run(main())
    asyncio.run(main())


def test_an_embedded_servers_address_is_known_while_the_app_is_connected(make_app, tmp_path):
    app = make_app(f"embedded:{tmp_path}")
    with pytest.raises(trioqueue.UsageError, match="while the app is connected"):
        _ = app.conninfo
    job = app.sync.insert(Work())
    assert sql(app.conninfo, f"select id from {app.settings.schema}.jobs") == [(job.id,)]
