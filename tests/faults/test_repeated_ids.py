"""A cutover to a logical replica copies the jobs, but leaves the sequence of their ids behind."""

import attrs
import psycopg
import pytest
import trio

import trioqueue
from support.apps import finish, sql


@trioqueue.job("mail")
@attrs.frozen
class Mail:
    to: str
    # Long enough to be stored apart from the job.
    body: str = "x" * 1200


@pytest.fixture
def sent(app):
    sent = []

    @app.handler(Mail)
    async def mail(job):
        await job.step("send", sent.append, job.args.to)
        return [job.args.to, *(each.result[0] for each in await job.dependencies())]

    return sent


@pytest.fixture
def rewind(database_url, schema):
    return lambda to=1: sql(database_url, f"alter sequence {schema}.job_id_seq restart {to}")


@pytest.fixture
def insert_in_sql(database_url, schema):
    query = f"select {schema}.insert_job('mail', jsonb_build_object('to', %s::text))"
    return lambda to: sql(database_url, query, [to])[0][0]


@pytest.mark.parametrize("way", ["running", "sync", "conn"])
async def test_the_sequence_is_moved_on_before_the_first_insert(
    app, make_app, sent, rewind, database_url, caplog, way
):
    async with app.running(signals=False):
        old = await finish(app, Mail("alice"))
    rewind()
    if way == "sync":
        await trio.to_thread.run_sync(make_app().sync.insert, Mail("bob"))
    elif way == "conn":
        with psycopg.connect(database_url) as conn:
            make_app().sync.insert(Mail("bob"), conn=conn)
    async with app.running(signals=False):
        if way == "running":
            await app.insert(Mail("bob"))
        [_, new] = await app.jobs.ids()
        assert (await app.jobs.wait(new, 30)).result == ["bob"]
        assert await app.jobs.get(old.id) == old
    assert sent == ["alice", "bob"]
    assert "had fallen behind" in caplog.text


async def test_doctor_finds_it_and_migrate_mends_it(app, sent, rewind):
    async def complaints():
        return [each for each in await app.diagnose() if "ids repeat" in str(each)]

    async with app.running(signals=False):
        await finish(app, Mail("alice"))
    assert not await complaints()
    rewind()
    assert await complaints()
    await app.migrate()
    assert not await complaints()


async def test_a_job_with_a_reused_id_shares_nothing_with_the_old_one(
    app, sent, rewind, insert_in_sql
):
    async with app.running(signals=False):
        first = await finish(app, Mail("alice"))
        second = await finish(app, Mail("bob"), after=[first.id])
        third = await app.insert(Mail("carol"), after=[second.id], delay=3600)
    rewind(second.id)
    assert insert_in_sql("dave") == second.id
    async with app.running(signals=False):
        assert (await app.jobs.wait(second.id, 30)).result == ["dave"]
        await app.jobs.retry(third.id)
        assert (await app.jobs.wait(third.id, 30)).result == ["carol", "bob"]
        [renumbered] = await app.jobs.dependencies(third.id)
        assert attrs.evolve(renumbered, id=second.id) == second
        assert await app.jobs.dependencies(renumbered.id) == [first]
    assert sent == ["alice", "bob", "dave", "carol"]


async def test_a_job_that_gets_an_old_id_under_a_running_worker_runs_once(
    app, rewind, insert_in_sql
):
    sent = []

    @app.handler(Mail)
    async def mail(job):
        sent.append(job.args.to)

    async with app.running(signals=False):
        await app.jobs.wait(insert_in_sql("alice"), 30)
        rewind()
        await app.jobs.wait(insert_in_sql("bob"), 30)
        assert await app.jobs.count(state="completed") == 2
    assert sent == ["alice", "bob"]
