"""Inserts that are made at the same time share a statement, and still succeed or fail alone."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import psycopg
import pytest
import trio

from support.apps import Work, finish_all, kind, sql, until

JOBS = 60


@pytest.fixture
def stored(database_url, schema):
    """By id, each job's `n`; and how many transactions inserted them."""

    def read():
        query = f"select id, (args::jsonb -> 'n')::integer, xmin::text from {schema}.job"
        rows = sql(database_url, query)
        return {id: n for id, n, _ in rows}, len({row[2] for row in rows})

    return read


def with_trio(app, insert_each):
    async def main():
        answers = {}

        async def insert(n):
            answers[n] = await insert_each(n)

        async with app.connect(), trio.open_nursery() as nursery:
            for n in range(JOBS):
                nursery.start_soon(insert, n)
        return [answers[n] for n in range(JOBS)]

    return trio.run(main)


def with_asyncio(app, insert_each):
    async def main():
        async with app.connect():
            return await asyncio.gather(*map(insert_each, range(JOBS)))

    return asyncio.run(main())


@pytest.mark.parametrize("run", [with_trio, with_asyncio])
def test_each_task_gets_its_own_jobs_id(app, stored, run):
    trio.run(app.migrate)
    answers = run(app, lambda n: app.insert(Work(n), priority=n % 3, tags=[str(n)]))
    jobs, transactions = stored()
    assert [jobs[answer.id] for answer in answers] == list(range(JOBS))
    assert len(jobs) == JOBS > 5 * transactions
    assert all(job.tags == (str(job.args["n"]),) for job in app.sync.jobs.list())
    app.sync.close()


def test_each_thread_gets_its_own_jobs_id(app, stored):
    trio.run(app.migrate)
    with ThreadPoolExecutor(20) as threads:
        answers = list(threads.map(lambda n: app.sync.insert(Work(n)), range(JOBS)))
    app.sync.close()
    assert stored()[0] == {answer.id: n for n, answer in enumerate(answers)}


@pytest.mark.parametrize("run", [with_trio, with_asyncio])
def test_a_job_that_the_server_refuses_fails_alone(app, stored, database_url, schema, run):
    trio.run(app.migrate)
    sql(database_url, f"alter table {schema}.job add check (priority <> 13)")

    async def insert(n):
        try:
            return await app.insert(Work(n), priority=n)
        except psycopg.errors.CheckViolation:
            return None

    answers = run(app, insert)
    assert [n for n, answer in enumerate(answers) if answer is None] == [13]
    assert stored()[0] == {answer.id: n for n, answer in enumerate(answers) if answer}


@asynccontextmanager
async def inserts_held_up(database_url, schema):
    """Gives a function that waits until an insert has reached the server."""
    waiting = "select pid from pg_locks where not granted and relation = %s::regclass"
    with psycopg.connect(database_url) as blocker:
        blocker.execute(f"lock table {schema}.job")
        yield lambda: until(lambda: sql(database_url, waiting, [f"{schema}.job"]))


@pytest.mark.parametrize("cancelled", [0, 1, 5])
async def test_a_cancelled_caller_takes_no_other_job_with_it(
    app, stored, database_url, schema, cancelled
):
    scopes, answers = [trio.CancelScope() for _ in range(10)], {}
    ended = set()

    async def insert(n):
        with scopes[n]:
            answers[(await app.insert(Work(n))).id] = n
        ended.add(n)

    await app.migrate()
    async with app.connect():
        await app.jobs.count()  # so that its checks of the schema are done
        async with trio.open_nursery() as nursery, inserts_held_up(database_url, schema) as is_sent:
            for n in range(10):
                nursery.start_soon(insert, n)
                await trio.lowlevel.checkpoint()
            await is_sent()
            scopes[cancelled].cancel()
            await until(lambda: cancelled in ended)
    jobs = stored()[0]
    assert answers.items() <= jobs.items()
    assert set(answers.values()) | {cancelled} == set(range(10))
    assert len(set(jobs.values())) == len(jobs)


def test_an_asyncio_timeout_ends_only_its_own_insert(app, stored, database_url, schema):
    async def insert(n):
        try:
            async with asyncio.timeout(None if n else 0.3):
                return await app.insert(Work(n))
        except TimeoutError:
            blocker.rollback()
            await asyncio.sleep(0)  # where a stray cancellation would arrive

    async def main():
        async with app.connect():
            await app.jobs.count()
            blocker.execute(f"lock table {schema}.job")
            return await asyncio.gather(*map(insert, range(10)))

    trio.run(app.migrate)
    with psycopg.connect(database_url) as blocker:
        first, *others = asyncio.run(main())
    assert first is None
    assert stored()[0] == {answer.id: n for n, answer in enumerate(others, 1)}


async def test_trio_and_asyncio_handlers_of_one_process_insert_at_once(app):
    OnAsyncio, Inserted = kind("on-asyncio"), kind("inserted")

    async def work(job):
        return (await app.insert(Inserted())).id

    app.handler(Work)(work)
    app.handler(OnAsyncio, runner="asyncio")(work)
    async with app.running(signals=False):
        jobs = await finish_all(app, await app.insert_many([Work(), OnAsyncio()] * 30))
        assert sorted(job.result for job in jobs) == await app.jobs.ids(kind="inserted")
