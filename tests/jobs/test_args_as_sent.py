"""A handler can tell no difference from what was sent, and uniqueness sees all of it."""

import dataclasses
from datetime import datetime
from zoneinfo import ZoneInfo

import pydantic
import pytest
from django.utils.functional import lazystr

import trioqueue
from support.apps import Work, at_once, finish, finish_all, until
from trioqueue import testing


class Card(pydantic.BaseModel):
    number: str = ""


class Voucher(pydantic.BaseModel):
    number: str = ""


@trioqueue.job("patch", unique=trioqueue.Unique(), retry=at_once)
class Patch(pydantic.BaseModel, extra="allow"):
    name: str | None = None
    email: str | None = None
    at: datetime | None = None
    pay: Card | Voucher | None = None


PARIS = datetime(2030, 3, 30, 12, tzinfo=ZoneInfo("Europe/Paris"))
PATCHES = [
    Patch(name="new"),
    Patch(name="new", email=None),
    Patch(name="long" * 1000),
    Patch(at=PARIS),
    Patch(pay=Card()),
    Patch(pay=Voucher()),
    Patch(pay=Voucher(number="")),
    Patch(order=1),
    Patch(order=2),
]
RICH = Patch(at=PARIS, pay=Voucher())


def view(patch):
    """All that a handler could tell it by."""
    return repr((patch, patch.model_dump(exclude_unset=True)))


def views(patches):
    return sorted(map(view, patches))


@pytest.mark.parametrize("has_plugin", [False, True], ids=["plain", "through a plugin"])
async def test_every_attempt_and_hook_gets_the_args_as_sent(make_app, has_plugin):
    seen, finalized = [], []

    class Watch(trioqueue.Plugin):
        def insert_begin(self, params):
            params.metadata["seen"] = True

        def job_finalize(self, job, state):
            finalized.append(job.args)

    app = make_app(plugins=[Watch()] if has_plugin else [])

    @app.handler(Patch)
    async def work(job):
        seen.append(job.args)
        if job.attempt == 1:
            raise ConnectionError

    async with app.running(signals=False):
        inserted = await app.insert_many(PATCHES, delay=3600)
        assert not any(job.duplicate for job in inserted)
        assert all(job.duplicate for job in await app.insert_many(PATCHES))
        await app.jobs.cancel_many(all=True)
        await app.jobs.retry_many(all=True)
        jobs = await finish_all(app, inserted)
    assert views(seen) == views(PATCHES * 2)
    assert views(finalized) == views(PATCHES * 2 * has_plugin)
    assert jobs[0].args == {"name": "new", "email": None, "at": None, "pay": None}


async def test_uniqueness_by_fields_sees_all_of_those_fields(app):
    @trioqueue.job("by_field", unique=trioqueue.Unique(fields=["patch"]))
    class Outer(pydantic.BaseModel):
        patch: Patch
        n: int

    async with app.connect():
        for n in 0, 1:
            inserted = await app.insert_many([Outer(patch=each, n=n) for each in PATCHES])
            assert {job.duplicate for job in inserted} == {n == 1}


async def test_a_message_is_delivered_and_replayed_as_published(app):
    topic, seen = app.topic("patches", Patch), []

    @topic.subscribe("reader", max_attempts=1)
    async def read(message):
        seen.append(message.data)
        raise ConnectionError

    async with app.running(signals=False):
        await topic.publish_many(PATCHES)
        await finish_all(app, await app.jobs.list())
        assert await topic.replay("reader") == len(PATCHES)
        await finish_all(app, await app.jobs.list())
    assert views(seen) == views(PATCHES * 2)


async def test_a_schedules_job_has_its_args_as_declared(app):
    seen = []
    app.periodic("rich", 0.1, RICH)

    @app.handler(Patch)
    async def work(job):
        seen.append(job.args)

    async with app.running(signals=False):
        await until(lambda: seen)
    assert view(seen[0]) == view(RICH)


def handle_with_a_step(app):
    def look_up() -> Patch:
        return RICH

    @app.handler(Work)
    async def work(job):
        patch = await job.step("look up", look_up)
        if job.attempt == 1:
            raise ConnectionError
        return view(patch)


async def test_a_later_attempt_gets_a_steps_result_as_returned(make_app):
    handle_with_a_step(app := make_app(retry=at_once))
    async with app.running(signals=False):
        assert (await finish(app, Work())).result == view(RICH)


async def test_the_test_kit_passes_a_steps_result_on_as_returned(app):
    handle_with_a_step(app)
    first = await testing.perform(app, Work())
    assert (await testing.perform(app, Work(), 2, steps=first.steps)).result == view(RICH)


async def test_the_test_kit_shows_args_as_sent(app):
    topic = app.topic("patches", Patch)

    @app.handler(Patch)
    async def work(job):
        return view(job.args)

    @topic.subscribe("reader")
    async def read(message):
        return view(message.data)

    assert view(testing.make_job(RICH).args) == view(RICH)
    assert (await testing.perform(app, RICH)).result == view(RICH)
    assert (await testing.deliver(topic, "reader", RICH)).result == view(RICH)
    with testing.isolated(app):
        async with app.connect():
            await app.insert(RICH)
            await topic.publish(RICH)
            assert views(await testing.inserted(app, Patch)) == [view(RICH)]
            assert views(await testing.published(topic)) == [view(RICH)]


class Celsius(float):
    """As numpy's `float64` is."""


@dataclasses.dataclass
class Circle:
    radius: float


@dataclasses.dataclass
class Square:
    side: float


@trioqueue.job("draw", unique=trioqueue.Unique(), key="title")
@dataclasses.dataclass
class Draw:
    title: str
    shape: Circle | Square


async def test_ordinary_values_are_accepted_as_args_and_results(app):
    @app.handler(Draw)
    async def draw(job):
        assert job.args == Draw("Plan", Square(1.5))
        assert await job.step("measure", lambda: [Celsius(2.5)]) == [2.5]
        return [Celsius(2.5), lazystr("done")]

    async with app.running(signals=False):
        args, metadata = Draw(lazystr("Plan"), Square(Celsius(1.5))), {"by": lazystr("me")}
        first = await app.insert(args, delay=3600, metadata=metadata, max_attempts=1)
        assert (await app.insert(Draw("Plan", Square(1.5)))).id == first.id
        await app.jobs.retry(first.id)
        job = await app.jobs.wait(first.id)
    assert (job.errors, job.result) == ([], [2.5, "done"])
    assert (job.key, job.metadata) == ("Plan", {"by": "me"})
