"""Handlers that are asked to stop and go on: what is said of them, and the threads they keep."""

import threading

import pytest
import trio

import trioqueue
from support.apps import finish, kind, until
from support.serving import fetch
from trioqueue.engine.execute import overruns


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(overruns, "LOOK_EVERY", 0.02)
    monkeypatch.setattr(overruns, "TIME_TO_OBEY", 0.05)
    monkeypatch.setattr(overruns, "LEAST_OVERRUN", 0.2)


@pytest.fixture
def gates():
    """A hanging job returns once the gate of its number is open."""
    gates = [threading.Event() for _ in range(5)]
    yield gates
    for gate in gates:
        gate.set()


def hanging(app, gates, **options):
    """Its kind, whose `started` lists the jobs that have."""
    Hang = kind("hang", **{"timeout": 0.05} | options)
    Hang.started = []

    @app.handler(Hang)
    def hangs_here(job):
        Hang.started.append(job.id)
        gates[job.args.n].wait()
        return "late"

    return Hang


async def overrun_of(app, job, *, stuck):
    async def check():
        overrun = (await app.jobs.get(job.id)).overrun
        return overrun if overrun and overrun.stuck == stuck else None

    return await until(check)


async def problems(app):
    [finding] = [each for each in await app.diagnose() if each.check == "workers"]
    return None if finding.ok else finding.detail


async def test_an_overrun_is_logged_once_and_shown_until_the_job_ends(
    app, gates, caplog, monkeypatch
):
    monkeypatch.setattr(overruns, "LEAST_OVERRUN", 600)
    Hang = hanging(app, gates)
    async with app.running(signals=False):
        job = await app.insert(Hang())
        overrun = await overrun_of(app, job, stuck=False)
        assert overrun.reason == "timeout"
        assert "in hangs_here" in overrun.stack
        assert await problems(app) is None
        gates[0].set()
        record = await app.jobs.wait(job.id)
    assert (record.state, record.result, record.overrun) == ("completed", "late", None)
    [line] = [each.getMessage() for each in caplog.records if each.levelname == "WARNING"]
    assert f"job {job.id} (hang) has outlived its timeout of 0.05 s" in line
    assert "in hangs_here" in line


async def test_a_cancelled_job_that_goes_on_is_shown_but_is_not_stuck_before_its_timeout(
    app, gates
):
    Hang = hanging(app, gates, timeout=600)
    async with app.running(signals=False):
        job = await app.insert(Hang())
        await until(lambda: Hang.started)
        await app.jobs.cancel(job.id)
        assert (await overrun_of(app, job, stuck=False)).reason == "cancelled"
        gates[0].set()


async def test_an_async_handler_that_cannot_be_cancelled_is_shown_too(app, gates):
    Hang = kind("hang", timeout=0.05)

    @app.handler(Hang)
    async def waits_for_a_thread(job):
        await trio.to_thread.run_sync(gates[0].wait)

    async with app.running(signals=False):
        overrun = await overrun_of(app, await app.insert(Hang()), stuck=True)
        assert "in waits_for_a_thread" in overrun.stack
        gates[0].set()


@pytest.mark.parametrize("plugins", [[], [trioqueue.plugin(work_begin=lambda job: None)]])
async def test_stuck_threads_are_replaced_until_none_is_left(make_app, gates, caplog, plugins):
    app = make_app(
        threads=2, stuck_timeout=0, health=True, listen_addr="127.0.0.1:0", plugins=plugins
    )
    Hang, Mail = hanging(app, gates), kind("mail")
    app.handler(Mail)(lambda job: None)

    async def readiness():
        return await trio.to_thread.run_sync(fetch, app.http_address[1], "/readyz")

    async def is_ready():
        return (await readiness())[0] == 200

    async def is_unready():
        return not await is_ready()

    async with app.running(signals=False):
        first = await app.insert_many([Hang(0), Hang(1)])
        assert (await finish(app, Mail())).state == "completed"
        await until(is_ready)
        assert "handlers of hang are stuck" in await until(lambda: problems(app))

        more = await app.insert_many([Hang(2), Hang(3), Hang(4)])
        for job in more[:2]:
            await overrun_of(app, job, stuck=True)
        await until(is_unready)
        assert "no thread is left" in (await readiness())[1]

        async def doctor_knows():
            return "no thread is left" in await problems(app)

        await until(doctor_knows)
        assert len(Hang.started) == 4

        for gate in gates:
            gate.set()
        for job in first + more:
            assert (await app.jobs.wait(job.id)).state == "completed"
        await until(is_ready)

        async def doctor_is_content():
            return await problems(app) is None

        await until(doctor_is_content)
    # It does not own the signals, so even a stuck_timeout of 0 ended nothing.
    assert app.shutdown.result.name == "SUCCESS"
    assert caplog.text.count("another thread takes its place") == 2
    assert "not ready; restart it" in caplog.text


async def test_the_extra_thread_goes_when_the_stuck_one_returns(make_app, gates):
    app, running, most = make_app(threads=1), [], []
    Hang, Count = hanging(app, gates), kind("count")

    @app.handler(Count)
    def count(job):
        running.append(job)
        threading.Event().wait(0.02)
        most.append(len(running))
        running.pop()

    async with app.running(signals=False):
        job = await app.insert(Hang())
        await overrun_of(app, job, stuck=True)
        gates[0].set()
        await app.jobs.wait(job.id)
        for each in await app.insert_many([Count()] * 6):
            await app.jobs.wait(each.id)
    assert most == [1] * 6
