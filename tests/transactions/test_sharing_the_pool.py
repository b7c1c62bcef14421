"""Jobs wait their turn for connections, and leave some for everyone else."""

import contextlib

import psycopg
import pytest
import trio

import trioqueue
from support.apps import PATIENCE, Work, finish, finish_all, kind, sql, until

Hold = kind("hold", queue="holding")


async def complete_all(app, count):
    jobs = await finish_all(app, await app.insert_many([Work()] * count, max_attempts=1))
    assert [(job.state, job.errors) for job in jobs] == [("completed", [])] * count


def add_holder(app):
    """Gives the ids of the `Hold` jobs that have a transaction, and the event that ends them."""
    holding, go = [], trio.Event()

    @app.handler(Hold)
    async def hold(job):
        async with app.transaction():
            holding.append(job.id)
            await go.wait()

    return holding, go


@pytest.mark.parametrize("runner", ["trio", "asyncio"])
@pytest.mark.parametrize("size", [1, 2, 3, 10])
async def test_jobs_that_need_a_second_connection_all_complete(make_app, ledger, size, runner):
    app = make_app(pool_size=size, runner=runner)

    @app.handler(Work)
    async def work(job):
        async with app.transaction() as conn:
            await job.step("charge", int)
            await job.step("write", ledger.write, conn)
            await app.insert(Hold(), conn=None)
            if size > 1:
                async with app.transaction():
                    await app.jobs.count(conn=None)
            await job.complete(conn)

    async with app.running(signals=False):
        await complete_all(app, 25)
    assert len(ledger.rows()) == 25


@pytest.mark.parametrize("size", [1, 2, 3, 10])
async def test_def_handlers_whose_insert_plugins_use_the_pool_all_complete(make_app, size):
    class Counting(trioqueue.Plugin):
        @contextlib.asynccontextmanager
        async def insert_many(self, batch):
            yield
            if isinstance(batch.params[0].args, Hold):
                await app.jobs.count()

    app = make_app(pool_size=size, plugins=[Counting()])
    app.handler(Work)(lambda job: app.sync.insert(Hold()).id)
    async with app.running(signals=False):
        await complete_all(app, 25)
        assert await app.jobs.count(kind="hold") == 25


@pytest.mark.parametrize(("size", "share"), [(2, 1), (3, 1), (10, 7)])
async def test_requests_get_through_while_jobs_hold_all_that_they_may(make_app, size, share):
    app = make_app(pool_size=size)
    holding, go = add_holder(app)
    async with app.running(signals=False):
        inserted = await app.insert_many([Hold()] * 30)
        await until(lambda: len(holding) >= share)
        async with app.transaction() as conn:
            await app.insert(Work(), conn=conn)
        assert len(holding) == share
        go.set()
        assert {job.attempt for job in await finish_all(app, inserted)} == {1}


@pytest.mark.parametrize("runner", ["trio", "asyncio", "thread"])
async def test_waiting_counts_towards_no_timeout_and_is_logged(make_app, runner, caplog):
    app = make_app(pool_size=1, pool_timeout=1.5, runner=runner.replace("thread", "trio"))
    Quick = kind("quick", timeout=1)

    async def work(job):
        await app.jobs.count()

    app.handler(Quick)((lambda job: app.sync.jobs.count()) if runner == "thread" else work)
    async with app.running(signals=False):
        async with app.connection() as conn:
            job = await app.insert(Quick(), conn=conn, max_attempts=1)
            await until(lambda: "for a pooled connection" in caplog.text)
        await until(lambda: app.jobs.count(state=["completed", "discarded"]))
        assert (await app.jobs.get(job.id)).errors == []


async def test_a_second_connection_that_a_request_holds_is_waited_for(make_app, caplog):
    app = make_app(pool_size=2, pool_timeout=1)

    @app.handler(Work)
    async def work(job):
        async with app.transaction():
            await job.step("charge", int)

    async with app.running(signals=False):
        async with app.connection() as conn:
            job = await app.insert(Work(), conn=conn, max_attempts=1)
            await until(lambda: "connection" in caplog.text)
        assert (await app.jobs.wait(job.id, PATIENCE)).errors == []


async def test_a_job_that_wants_more_transactions_than_the_pool_has_is_told(make_app):
    app = make_app(pool_size=1, pool_timeout=0.3)

    @app.handler(Work)
    async def work(job):
        async with app.transaction(), app.transaction():
            pass

    async with app.running(signals=False):
        [error] = (await finish(app, Work(), max_attempts=1)).errors
    assert "raise pool_size" in error.error


async def test_a_job_whose_tasks_hang_in_all_its_share_still_times_out(make_app):
    app, Hang = make_app(pool_size=3), kind("hang", timeout=0.5)

    async def hang():
        async with app.transaction():
            await trio.sleep_forever()

    @app.handler(Hang)
    async def work(job):
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(hang)

    async with app.running(signals=False):
        [error] = (await finish(app, Hang(), max_attempts=1)).errors
    assert "timeout" in error.error


@pytest.mark.parametrize("runner", ["trio", "asyncio", "thread"])
async def test_a_shutdown_hands_back_jobs_that_are_waiting(make_app, runner):
    app = make_app(pool_size=1, shutdown_timeout=0.1, runner=runner.replace("thread", "trio"))
    started = []

    async def work(job):
        started.append(job.id)
        await app.jobs.count()

    def blocking(job):
        started.append(job.id)
        app.sync.jobs.count()

    app.handler(Work)(blocking if runner == "thread" else work)
    async with app.connect(), contextlib.AsyncExitStack() as stack:
        async with app.running(signals=False):
            conn = await stack.enter_async_context(app.connection())
            await app.insert_many([Work()] * 3, conn=conn)
            await until(lambda: len(started) == 3)
        await stack.aclose()
        jobs = await app.jobs.list()
    assert [(job.state, job.interruptions, job.errors) for job in jobs] == [
        ("available", 1, [])
    ] * 3


@pytest.fixture
def limited_url(database_url, schema, ledger):
    """For a role named as the schema is, whose connections a test can limit."""
    sql(database_url, f"create role {schema} login in role postgres")
    yield f"{database_url}&user={schema}"
    sql(database_url, f"drop owned by {schema}; drop role {schema}")


async def test_a_full_server_is_waited_for(make_app, database_url, limited_url, schema, caplog):
    app = make_app(limited_url, pool_timeout=0.3)
    holding, go = add_holder(app)
    async with app.running(signals=False):
        inserted = [await app.insert(Hold())]
        await until(lambda: holding)
        sql(database_url, f"alter role {schema} connection limit 0")
        with psycopg.connect(database_url) as conn:
            inserted += app.sync.insert_many([Hold()] * 5, conn=conn)
        await until(lambda: "pooled connection: cannot connect" in caplog.text)
        go.set()
        await until(lambda: len(holding) == 6)
        sql(database_url, f"alter role {schema} connection limit -1")
        assert [job.errors for job in await finish_all(app, inserted)] == [[]] * 6


async def test_jobs_cannot_wait_for_each_other_for_ever_on_a_full_server(
    make_app, database_url, limited_url, schema
):
    app, Quick = make_app(limited_url), kind("quick", timeout=1)

    @app.handler(Quick)
    async def work(job):
        async with app.transaction():
            sql(database_url, f"alter role {schema} connection limit 0")
            try:
                async with app.transaction(), app.transaction(), app.transaction():
                    pass
            finally:
                sql(database_url, f"alter role {schema} connection limit -1")

    async with app.running(signals=False):
        [error] = (await finish(app, Quick(), max_attempts=1)).errors
    assert "timeout" in error.error
