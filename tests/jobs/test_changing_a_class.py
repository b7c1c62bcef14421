"""Producers and workers whose classes differ can be deployed in any order."""

import enum

import attrs
import pytest
import trio

import trioqueue
from support.apps import finish, reaches, sql, until

OldReason = enum.StrEnum("OldReason", ["damaged"])
NewReason = enum.StrEnum("NewReason", ["damaged", "secret"])


def refund(name="refund", options=(), **fields):
    """A version of a kind's class. Each field is given by its default."""
    made = {key: attrs.field(default=value, type=type(value)) for key, value in fields.items()}
    return trioqueue.job(name, max_attempts=1, **dict(options))(attrs.make_class("Refund", made))


@attrs.frozen
class OldLine:
    sku: str = ""


@attrs.frozen
class NewLine(OldLine):
    partial_cents: int = 0


Old, New = refund(order=0), refund(order=0, partial_cents=0)


@trioqueue.job("refund", max_attempts=1)
@attrs.frozen
class Required:
    reason: str
    order: int = 0


@pytest.fixture
def worker(make_app):
    """Makes an app whose handler returns the args that it got."""

    def make(cls):
        app = make_app(poll_interval=0.1)

        @app.handler(cls)
        async def work(job):
            return job.args

        return app

    return make


async def left_waiting(app, id):
    """The job, once every live worker has declined it."""

    async def is_reported():
        return any(queue.unhandled for queue in (await app.queues.stats()).values())

    await until(is_reported)
    job = await app.jobs.get(id)
    assert (job.state, job.attempt, job.errors) == ("available", 0, [])
    return job


@pytest.mark.parametrize(
    ("old", "args"),
    [
        pytest.param(Old, New(1, 100), id="a field"),
        pytest.param(refund(line=OldLine()), refund(line=NewLine())(), id="a nested field"),
        pytest.param(refund(why=OldReason.damaged), refund(why=NewReason.secret)(), id="a value"),
        pytest.param(Required, Old(1), id="a required field that has been dropped"),
    ],
)
async def test_a_job_from_newer_code_waits_for_a_worker_that_it_fits(worker, caplog, old, args):
    async with (app := worker(old)).running(signals=False):
        id = (await app.insert(args)).id
        waiting = await left_waiting(app, id)
        fitting = Required("damaged") if old is Required else old()
        assert (await finish(app, fitting)).state == "completed"
        async with worker(type(args)).running(signals=False):
            job = await app.jobs.wait(id, 30)
    assert (job.result, job.attempt) == (waiting.args, 1)
    assert f"job {id} (refund) is from newer code" in caplog.text
    assert "secret" not in caplog.text


async def test_a_changed_type_waits_once_a_worker_has_started_with_it(worker):
    Retyped = refund(order="text")
    async with (app := worker(Old)).running(signals=False):
        assert (await finish(app, Retyped())).state == "discarded"
        async with worker(Retyped).running(signals=False):
            pass

        async def waits_or_has_failed():
            unhandled = (await app.queues.stats())["default"].unhandled
            return unhandled or not await app.jobs.count(state=["available", "running"])

        # The running worker hears of the new class a moment after it was recorded.
        with trio.fail_after(20):
            while not await app.jobs.count(state="available"):
                id = (await app.insert(Retyped())).id
                await until(waits_or_has_failed)
        await left_waiting(app, id)


async def test_doctor_reports_it_and_it_still_waits_after_a_restart_and_a_retry(worker):
    async with (app := worker(Old)).running(signals=False):
        id = (await app.insert(New(1, 100))).id
        await left_waiting(app, id)
        [finding] = [each for each in await app.diagnose() if each.check == "handlers"]
        assert "refund in queue default are from newer code" in str(finding)
    async with app.running(signals=False):
        await left_waiting(app, id)
        await app.jobs.cancel(id)
        await app.jobs.retry(id)
        await left_waiting(app, id)


@pytest.mark.parametrize("name", ["refund", "renamed"])
async def test_a_removed_field_breaks_nothing(worker, name):
    async with worker(New).running(signals=False):
        pass
    slim = refund(name, {"aliases": ["refund"]} if name == "renamed" else {}, order=0)
    async with (app := worker(slim)).running(signals=False):
        for args in New(1, 100), trioqueue.untyped("refund")(order=1, partial_cents=100):
            assert (await finish(app, args)).result == {"order": 1}


async def test_a_field_that_was_added_can_be_removed_again_in_a_rolling_deploy(worker):
    async with worker(Old).running(signals=False):
        pass
    new, old = worker(New), worker(Old)
    async with new.running(signals=False), old.running(signals=False):
        new.shutdown.begin()
        assert (await finish(old, New(1, 100))).result == {"order": 1}


async def test_a_newer_worker_that_came_and_went_leaves_its_jobs_waiting(worker):
    async with (app := worker(Old)).running(signals=False):
        async with worker(New).running(signals=False):
            pass
        await left_waiting(app, (await app.insert(New(1, 100))).id)


async def test_an_unknown_field_from_sql_waits_unless_it_is_ignored(worker, database_url, schema):
    insert = f"""select {schema}.insert_job('refund', '{{"order": 1, "note": 2}}')"""
    async with (app := worker(Old)).running(signals=False):
        [(id,)] = sql(database_url, insert)
        await left_waiting(app, id)
    async with (app := worker(refund(options={"ignored_fields": ["note"]}, order=0))).running(
        signals=False
    ):
        assert (await app.jobs.wait(id, 30)).result == {"order": 1}


async def test_args_that_are_only_wrong_fail(worker):
    async with (app := worker(Old)).running(signals=False):
        job = await app.insert(trioqueue.untyped("refund")(order="one"), max_attempts=1)
        assert "order" in (await reaches(app, job.id, "discarded")).errors[0].error


async def test_a_subscriber_ignores_a_new_field_but_waits_with_a_new_value(app, make_app):
    @app.topic("refunds", refund(why=OldReason.damaged)).subscribe("reader")
    async def read(message):
        return message.data

    newer, publisher = refund(why=NewReason.damaged, note=""), make_app()
    topic = publisher.topic("refunds", newer)
    async with app.running(signals=False), publisher.connect():
        await topic.publish_many([newer(), newer(NewReason.secret)])
        fits, waits = await app.jobs.ids()
        assert (await app.jobs.wait(fits, 30)).result == {"why": "damaged"}
        await left_waiting(app, waits)
