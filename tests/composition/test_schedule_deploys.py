"""Schedules tell being switched off from being down, and one that hangs holds up no other."""

import threading
from datetime import UTC, datetime

import pytest
import trio

import trioqueue
from support.apps import Work, kind, reaches, sql, until

YEARLY = "0 0 1 1 *"
Probe = kind("probe")


@pytest.fixture
def service(make_app):
    def make(spec=None, kind=Work):
        app = make_app()

        @app.handler(kind)
        async def work(job):
            await trio.sleep(job.args.n)

        if spec:
            app.periodic("purge", spec, Work())
        return app

    return make


@pytest.fixture
def pass_the_tick(database_url, schema):
    """Stands for a long wait, with nobody to fire the schedule."""
    last_tick = "date_trunc('year', now(), 'UTC')"
    return lambda: sql(database_url, f"update {schema}.schedule set next_at = {last_tick}")


async def jobs_at_start(app):
    """How many jobs the schedule has had, once it is waiting for a tick in the future."""

    async def is_waiting():
        [schedule] = await app.schedules.list()
        return schedule.next_at > datetime.now(UTC)

    async with app.running(signals=False):
        await until(is_waiting)
        return (await app.schedules.list())[0].last_job_id is not None


@pytest.mark.parametrize("spec", [YEARLY, "0 0 1 7 *"], ids=["unchanged", "moved"])
@pytest.mark.parametrize("overlap", [True, False], ids=["rolling", "stop, then start"])
async def test_a_restored_schedule_waits_for_its_next_tick(service, pass_the_tick, spec, overlap):
    if overlap:
        async with service().running(signals=False), service(YEARLY).running(signals=False):
            pass
    else:
        for app in service(YEARLY), service():
            async with app.running(signals=False):
                pass
    pass_the_tick()
    assert not await jobs_at_start(service(spec))


async def test_another_service_staying_up_does_not_switch_a_schedule_off(service, pass_the_tick):
    async with service(kind=Probe).running(signals=False):
        async with service(YEARLY).running(signals=False):
            pass
        pass_the_tick()
        assert await jobs_at_start(service(YEARLY))


async def test_processes_that_stop_together_do_not_switch_their_schedule_off(
    service, pass_the_tick
):
    slow, quick = service(YEARLY), service(YEARLY)

    async def has_resigned():
        return not all(worker.schedules for worker in await quick.workers.list())

    async with slow.running(signals=False):
        busy = await slow.insert(Work(3600))
        await reaches(slow, busy.id, "running")
        async with quick.running(signals=False):
            slow.shutdown.begin()
            await until(has_resigned)
        await slow.jobs.delete(busy.id)
    pass_the_tick()
    assert await jobs_at_start(service(YEARLY))


@pytest.mark.parametrize("culprit", ["async function", "plain function", "insert plugin"])
async def test_a_schedule_that_hangs_holds_up_no_other(make_app, culprit):
    hung, over = threading.Event(), threading.Event()

    async def hang(tick):
        hung.set()
        await trio.sleep_forever()

    def block(tick):
        hung.set()
        over.wait(60)

    class Hangs(trioqueue.Plugin):
        async def insert_begin(self, params):
            await hang(params)

    app = make_app()
    args = {"async function": hang, "plain function": block}.get(culprit)
    app.periodic("hung", 0.1, args or kind("hung", plugins=[Hangs()])())
    app.periodic("steady", 0.1, Work())

    async def has_ticked(times):
        return await app.jobs.count(kind="work") >= times

    try:
        async with app.running(signals=False):
            await until(hung.is_set)
            target = await app.jobs.count(kind="work") + 4
            await until(lambda: has_ticked(target), patience=15)
    finally:
        over.set()


@pytest.mark.parametrize(
    ("spec", "weekdays"), [("0 9 ? * SAT-SUN", {5, 6}), ("0 0 9 ? * friday-MON", {4, 5, 6, 0})]
)
async def test_a_schedule_may_have_a_range_that_wraps(service, spec, weekdays):
    async with (app := service(spec)).running(signals=False):
        [schedule] = await app.schedules.list()
    at = schedule.next_at.astimezone(UTC)
    assert (at.hour, at.weekday() in weekdays) == (9, True)
