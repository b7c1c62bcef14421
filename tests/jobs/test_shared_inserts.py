"""Inserts that are made at the same time share a statement, and still succeed or fail alone."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import psycopg
import pytest
import trio

from support.apps import Work, sql, until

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
    assert all(job.tags == [str(job.args["n"])] for job in app.sync.jobs.list())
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
    waiting = "select from pg_locks where not granted and relation = %s::regclass"
    with psycopg.connect(database_url) as blocker:
        blocker.execute(f"lock table {schema}.job")
        yield lambda: until(lambda: sql(database_url, waiting, [f"{schema}.job"]))


@pytest.mark.parametrize("cancelled", [0, 1, 5])
async def test_a_cancelled_caller_takes_no_other_job_with_it(
    app, stored, database_url, schema, cancelled
):
    await app.migrate()
    scopes, answers = [trio.CancelScope() for _ in range(10)], {}

    async def insert(n):
        with scopes[n]:
            answers[(await app.insert(Work(n))).id] = n

    async with (
        app.connect(),
        trio.open_nursery() as nursery,
        inserts_held_up(database_url, schema) as one_is_sent,
    ):
        for n in range(10):
            nursery.start_soon(insert, n)
            await trio.lowlevel.checkpoint()
        await one_is_sent()
        scopes[cancelled].cancel()
    jobs = stored()[0]
    assert answers.items() <= jobs.items()
    assert set(answers.values()) | {cancelled} == set(range(10))
    assert len(set(jobs.values())) == len(jobs)
