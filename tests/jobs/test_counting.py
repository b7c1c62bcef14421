"""Counts follow what was stored, and a change takes no more than it was asked to."""

from contextlib import suppress

import pytest

import trioqueue
from support.apps import Work, finish, finish_all, reaches, sql
from support.fleet import Task


async def test_charts_and_events_count_what_was_stored(app, database_url, schema):
    @app.handler(Work)
    async def work(job):
        with suppress(KeyError):
            async with app.transaction() as conn:
                await job.complete(conn)
                if job.args.n == 0:
                    raise KeyError
        if job.args.n == 1:
            raise ValueError("after the commit")

    async with app.events() as events, app.running(signals=False):
        jobs = await finish_all(app, await app.insert_many(map(Work, range(3)), max_attempts=1))
    assert [job.state for job in jobs] == ["discarded", "completed", "completed"]
    last = {event.job.id: event.type for event in iter(events.take_nowait, None)}
    assert last == {job.id: job.state for job in jobs}
    # `app.queues.activity` would leave out the period that is still being counted.
    totals = f"select sum(completed), sum(failed) from {schema}.activity where seconds = 5"
    assert sql(database_url, totals) == [(2, 1)]


async def test_a_crash_counts_as_a_failure(make_app, fleet, database_url, schema):
    [victim] = await fleet.start(lease=1)
    async with (app := make_app(lease=1)).connect():
        job = await app.insert(Task(seconds=3600))
        await reaches(app, job.id, "running")
    await fleet.kill(victim)
    async with app.running(signals=False):
        await reaches(app, job.id, "available")
    totals = f"select sum(completed), sum(failed) from {schema}.activity where seconds = 5"
    assert sql(database_url, totals) == [(0, 1)]


async def test_bulk_changes_count_only_the_jobs_that_they_changed(app):
    async with app.connect():
        due = await app.insert(Work())
        await app.insert(Work(), delay=3600)
        await app.insert(Work(), after=[due])
        await app.jobs.cancel((await app.insert(Work())).id)
        assert [await app.jobs.retry_many(all=True) for _ in range(2)] == [2, 0]
        assert await app.jobs.cancel_many(state="pending") == 1
        assert [await app.jobs.cancel_many(all=True) for _ in range(2)] == [3, 0]
        assert [await app.jobs.delete_many(all=True) for _ in range(2)] == [4, 0]


@pytest.mark.parametrize("change", ["cancel_many", "retry_many", "delete_many"])
async def test_a_bulk_change_with_no_filter_must_say_all(app, change):
    async with app.connect():
        await app.insert(Work(), delay=3600)
        before = await app.jobs.list()
        for slip in {}, {"all": False}, {"all": "no"}, {"queue": None}, {"ids": None}:
            with pytest.raises(trioqueue.InvalidJob):
                await getattr(app.jobs, change)(**slip)
        assert await getattr(app.jobs, change)(ids=[]) == 0
        assert await app.jobs.list() == before
        assert await getattr(app.jobs, change)(all=True) == 1


@pytest.mark.parametrize("has_cause", [True, False])
async def test_a_cancellation_is_logged_with_its_cause(app, caplog, has_cause):
    @app.handler(Work)
    async def work(job):
        raise trioqueue.CancelJob("no use") from KeyError("customer") if has_cause else None

    async with app.running(signals=False):
        job = await finish(app, Work())
    assert job.state == "cancelled"
    assert ("KeyError: 'customer'" in caplog.text) == has_cause
    assert ("KeyError: 'customer'" in job.errors[0].traceback) == has_cause
