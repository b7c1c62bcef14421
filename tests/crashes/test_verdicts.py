"""What a death makes of the jobs that its process held."""

import pytest
import trio

from support.apps import Work, finish_all, kind, sql, until
from support.deaths import die_holding, run_sql
from trioqueue import display

STEADY = 100


@pytest.fixture
async def insert(app):
    async def insert(count):
        return [each.id for each in await app.insert_many([Work()] * count)]

    async with app.connect():
        yield insert


async def crowds(app, ids):
    found = dict(await run_sql(app, "select job_id, crowd from {schema}.suspect"))
    return [found[id] for id in ids]


async def must_run_alone(app, id):
    for _ in range(3):
        await die_holding(app, [id])


async def test_only_the_reported_jobs_are_charged_and_none_uses_an_attempt(app, insert):
    ids = await insert(3)
    await die_holding(app, ids, started=ids[:1])
    jobs = [await app.jobs.get(id) for id in ids]
    assert [(job.crashes, job.interruptions) for job in jobs] == [(1, 0), (0, 1), (0, 1)]
    assert {(job.state, job.attempt) for job in jobs} == {("available", 0)}


async def test_each_death_after_the_first_halves_the_crowd(app, insert):
    ids, seen = await insert(100), []
    for _ in range(9):
        # Some were no longer watched, so more than half ran together.
        await die_holding(app, ids)
        seen += await crowds(app, ids[:1])
    assert seen == [100, 100, 50, 25, 13, 7, 4, 2, 1]
    assert {(job.state, job.crashes) for job in await app.jobs.list()} == {("available", 9)}


async def test_only_suspects_count_in_a_suspects_crowd(app, insert):
    old, new = await insert(10), await insert(20)
    await die_holding(app, old)
    await die_holding(app, old[:3] + new)
    assert await crowds(app, [old[0], old[5], new[0]]) == [3, 10, 23]


async def test_the_suspect_that_had_only_just_started_is_set_apart(app, insert):
    ids = await insert(40)
    await die_holding(app, ids)
    await die_holding(app, ids[:5], started=ids[:2], singly=True)
    assert await crowds(app, ids[:5]) == [40, 40, 40, 40, 2]
    assert [(await app.jobs.get(id)).crashes for id in ids[:6]] == [2, 2, 2, 2, 2, 1]


async def test_the_second_death_of_a_steady_process_that_it_had_to_itself_discards_it(app, insert):
    [id] = await insert(1)
    states = [(await die_holding(app, [id], age=STEADY))[id] for _ in range(5)]
    assert states == [*["available"] * 4, "discarded"]
    assert (await app.jobs.get(id)).crashes == 5

    await app.jobs.retry(id)
    states = [(await die_holding(app, [id], age=STEADY))[id] for _ in range(5)]
    assert states == [*["available"] * 4, "discarded"]


async def test_no_death_is_pinned_on_a_suspect_that_had_company(app, insert):
    [id] = await insert(1)
    for _ in range(10):
        assert (await die_holding(app, [id, *await insert(1)], age=STEADY))[id] == "available"


@pytest.mark.parametrize("lifetime", [1, 2.5, 10, 3600])
async def test_no_death_is_pinned_on_a_job_if_processes_die_at_an_age(app, insert, lifetime):
    [id] = await insert(1)
    for age in [1, 1, 1, *[lifetime * tenths / 10 for tenths in range(10)] * 2]:
        assert (await die_holding(app, [id], age=age, after=lifetime - age))[id] == "available"


async def test_no_death_is_pinned_on_a_job_that_had_outlasted_its_earlier_ones(app, insert):
    [id] = await insert(1)
    await must_run_alone(app, id)
    for after in (10, 100, 1000):
        assert (await die_holding(app, [id], age=10**6, after=after))[id] == "available"


async def test_an_attempt_that_ends_by_itself_clears_a_suspect(app, database_url, schema):
    Failing = kind(retry=lambda job: 3600)

    @app.handler(Failing)
    async def fail(job):
        raise ValueError(job.crashes)

    async with app.connect():
        ids = [each.id for each in await app.insert_many([Failing()] * 8)]
        for _ in range(4):
            await die_holding(app, ids)
    async with app.running(signals=False):
        await until(lambda: not sql(database_url, f"select job_id from {schema}.suspect"))
        jobs = await app.jobs.list()
    assert {(job.state, job.crashes, job.suspicion) for job in jobs} == {("retryable", 4, None)}
    assert {job.errors[-1].error for job in jobs} == {"ValueError: 4"}


async def test_the_deaths_of_the_last_releases_workers_keep_its_rule(app, insert):
    ids = await insert(2)
    states = [(await die_holding(app, ids, started=[], release=1))[ids[0]] for _ in range(5)]
    assert states == [*["available"] * 4, "discarded"]


async def test_jobs_that_the_last_release_would_run_one_at_a_time_run_together(
    app, database_url, schema
):
    running, all_running = [], trio.Event()

    @app.handler(Work)
    async def meet(job):
        running.append(job.crashes)
        if len(running) == 20:
            all_running.set()
        await all_running.wait()

    async with app.connect():
        inserted = await app.insert_many([Work()] * 20)
        sql(database_url, f"update {schema}.job set crashes = 3")
    async with app.running(signals=False):
        jobs = await finish_all(app, inserted)
    assert {*running} == {job.crashes for job in jobs} == {3}


async def test_the_record_and_the_doctor_say_how_a_suspect_is_run(app, insert):
    async def seen():
        [finding] = [each for each in await app.diagnose() if each.check == "crashes"]
        return (await app.jobs.get(ids[0])).suspicion, finding

    ids = await insert(6)
    suspicion, finding = await seen()
    assert (suspicion, finding.ok) == (None, True)
    await die_holding(app, ids)
    suspicion, finding = await seen()
    assert ("held by a process that died" in suspicion, finding.ok) == (True, True)

    for held, words in [(ids, "at most 2 other"), (ids[:1], "runs alone"), (ids[:1], "has killed")]:
        await die_holding(app, held, age=STEADY)
        suspicion, finding = await seen()
        assert words in suspicion
        assert not finding.ok
        assert finding.detail.startswith(f"job {ids[0]} (work), ")
        assert suspicion in finding.detail
    assert display.facts(await app.jobs.get(ids[0]))["suspicion"] == suspicion

    await app.jobs.cancel_many(all=True)
    suspicion, finding = await seen()
    assert (suspicion, finding.ok) == (None, True)
