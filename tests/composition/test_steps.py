from datetime import UTC, datetime
from decimal import Decimal

import attrs
import pytest
import trio

import trioqueue
from support.apps import Work, at_once, finish, until
from support.fleet import Task


@attrs.frozen
class Charge:
    amount: Decimal
    at: datetime


async def test_a_later_attempt_gets_the_typed_result_without_the_call(make_app):
    app, calls, results = make_app(retry=at_once), [], []

    async def charge(amount: str) -> "list[Charge]":
        calls.append(amount)
        return [Charge(Decimal(amount), datetime.now(UTC))]

    @app.handler(Work)
    async def work(job):
        results.append(await job.step("charge", charge, "1.10"))
        assert job.attempt > 1

    async with app.running(signals=False):
        job = await finish(app, Work())
        [step] = await app.jobs.steps(job.id)
        assert (step.name, step.result[0]["amount"], calls) == ("charge", "1.10", ["1.10"])
        assert results[0] == results[1]
        # A job that had completed starts from the beginning.
        await app.jobs.retry(job.id)
        await app.jobs.wait(job.id, 30)
    assert len(calls) == 2


async def test_a_loop_of_steps_is_a_cursor(app):
    pages = []

    def read(after):
        pages.append(after)
        return after + 10 if after < 90 else None

    @app.handler(Work)
    async def work(job):
        cursor, before = 0, len(pages)
        while cursor is not None:
            cursor = await job.step(f"from {cursor}", read, cursor)
            if len(pages) == before + 3:
                raise trioqueue.Snooze(0)

    async with app.running(signals=False):
        assert (await finish(app, Work())).state == "completed"
    assert pages == list(range(0, 100, 10))


async def test_a_step_is_skipped_after_a_crash(app, fleet):
    [first] = await fleet.start()
    async with app.connect():
        id = (await app.insert(Task(seconds=600, act="steps"))).id
        await trio.to_thread.run_sync(first.expect, "first step")
        await fleet.kill(first)
        [second] = await fleet.start()
        assert (await app.jobs.wait(id, 30)).result == second.pid
    second.expect(f"first step by {first.pid}")


def mistyped() -> int:
    return "seven"


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([("a", int), ("a", int)], "step 'a' was already used"),
        ([("a", mistyped)], "in step 'a': result does not fit"),
        ([("a", lambda: datetime.now(UTC))], "in step 'a': result is of type datetime"),
        ([("a", 7)], "pass step 'a' a function"),
        ([("", int)], "a step's name"),
    ],
)
async def test_a_mistake_fails_the_attempt_by_name(app, steps, message):
    @app.handler(Work)
    async def work(job):
        for step in steps:
            await job.step(*step)

    async with app.running(signals=False):
        job = await finish(app, Work(), max_attempts=1)
    assert message in job.errors[0].error


async def test_an_attempt_that_has_lost_its_job_stores_no_step(app):
    errors = []

    @app.handler(Work)
    async def work(job):
        with trio.move_on_after(30, shield=True):
            with pytest.raises(trioqueue.JobNotOwned) as error:
                await job.step("suicide", app.jobs.delete, job.id)
            errors.append(error)

    async with app.running(signals=False):
        id = (await app.insert(Work())).id
        await until(lambda: errors)
        assert await app.jobs.steps(id) == []
