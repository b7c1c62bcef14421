"""The outcome table, over every runner.

Each handler is written once, as a coroutine that waits through its runner.
"""

import asyncio
import contextlib
import contextvars
import functools
import threading
import time

import psycopg
import pytest
import trio

import trioqueue
from support.apps import PATIENCE, Work, at_once, finish, finish_all, kind, reaches, sql, until
from support.in_child import FileEvent, in_child
from support.processes import wait_until
from trioqueue import ShutdownResult, State
from trioqueue.bridge.loops import run_without_loop

tenant = contextvars.ContextVar("tenant")
litter = contextvars.ContextVar("litter", default=None)


class OnTrio:
    def register(self, app, cls, body):
        app.handler(cls)(body)

    async def hang(self, job):
        await trio.sleep_forever()

    def transaction(self, app):
        return app.transaction()

    def face(self, owner):
        return owner


class OnAsyncio(OnTrio):
    def register(self, app, cls, body):
        app.handler(cls, runner="asyncio")(body)

    async def hang(self, job):
        await asyncio.Event().wait()


class Awaitables:
    def __init__(self, blocking):
        self._blocking = blocking

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            return getattr(self._blocking, name)(*args, **kwargs)

        return call


class InThread:
    def register(self, app, cls, body):
        app.handler(cls)(lambda job: run_without_loop(body(job)))

    async def hang(self, job):
        while True:
            job.check_cancelled()
            time.sleep(0.005)  # noqa: ASYNC251

    @contextlib.asynccontextmanager
    async def transaction(self, app):
        with psycopg.connect(app.settings.database) as conn:
            yield conn

    def face(self, owner):
        return Awaitables(owner.sync)


class InProcess(InThread):
    def register(self, app, cls, body):
        in_child(app, cls, lambda job: run_without_loop(body(job)))


RUNNERS = {"trio": OnTrio, "asyncio": OnAsyncio, "def": InThread, "process": InProcess}


@pytest.fixture(params=RUNNERS)
def runner(request):
    return RUNNERS[request.param]()


def in_this_module(name):
    """A context variable cannot be copied into a child, as a closure's globals are."""
    return globals()[name]


async def test_a_return_completes_the_job_with_its_result(app, runner):
    async def body(job):
        child = await runner.face(job.app).insert(Work(1), delay=3600)
        return {"n": job.args.n, "child": child.id}

    runner.register(app, Work, body)
    async with app.running(signals=False):
        job = await finish(app, Work(7))
        assert (job.state, job.result["n"]) == (State.COMPLETED, 7)
        assert (await app.jobs.get(job.result["child"])).args == {"n": 1}


@pytest.mark.parametrize(
    "error",
    [ValueError("no"), SystemExit(3), KeyboardInterrupt(), ExceptionGroup("g", [OSError("no")])],
    ids=lambda error: type(error).__name__,
)
async def test_an_error_is_retried_and_then_discarded(make_app, runner, error):
    app = make_app(retry=at_once, max_attempts=2)

    async def body(job):
        if job.args.n:
            raise error

    runner.register(app, Work, body)
    async with app.running(signals=False):
        job = await finish(app, Work(1))
        assert (job.state, [each.attempt for each in job.errors]) == (State.DISCARDED, [1, 2])
        assert "in body" in job.errors[0].traceback
        assert (await finish(app, Work(0))).state is State.COMPLETED


async def test_a_timeout_fails_the_attempt_and_shows_where_it_waited(app, runner):
    slow = kind(timeout=0.05, max_attempts=1)

    async def body(job):
        await runner.hang(job)

    runner.register(app, slow, body)
    async with app.running(signals=False):
        job = await finish(app, slow())
    assert job.state is State.DISCARDED
    assert "TooSlowError" in job.errors[0].error
    assert "in hang" in job.errors[0].traceback


async def test_a_snooze_uses_no_attempt_and_cancel_job_ends_it(app, runner):
    signals = [trioqueue.CancelJob("enough"), trioqueue.Snooze(0), trioqueue.Snooze(0)]

    async def body(job):
        raise signals.pop()

    runner.register(app, Work, body)
    async with app.running(signals=False):
        job = await finish(app, Work(), max_attempts=1)
    assert (job.state, job.attempt) == (State.CANCELLED, 1)
    assert ["enough" in each.error for each in job.errors] == [True]


@contextlib.asynccontextmanager
async def hanging_job(app, runner, folder):
    """Yields a running job's id, and an event that its handler sets as it unwinds."""
    started, unwound = FileEvent(folder), FileEvent(folder)

    async def body(job):
        try:
            started.set()
            await runner.hang(job)
        finally:
            unwound.set()

    runner.register(app, Work, body)
    async with app.running(signals=False):
        job = await app.insert(Work())
        await until(started.is_set)
        yield job.id, unwound


async def test_cancelling_a_job_stops_its_handler(app, runner, tmp_path):
    async with hanging_job(app, runner, tmp_path) as (id, unwound):
        await app.jobs.cancel(id)
        assert (await app.jobs.wait(id, PATIENCE)).state is State.CANCELLED
        assert unwound.is_set()


async def test_shutdown_hands_an_unfinished_job_back(make_app, runner, tmp_path):
    app = make_app(shutdown_timeout=0.05)
    async with hanging_job(app, runner, tmp_path) as (id, unwound):
        pass
    assert app.shutdown.result is ShutdownResult.TIMEOUT
    assert unwound.is_set() == (type(runner) is not InProcess)  # a child is killed at once
    async with app.connect():
        job = await app.jobs.get(id)
    assert (job.state, job.attempt, job.interruptions, job.errors) == (State.AVAILABLE, 0, 1, [])


async def test_shutdown_waits_for_a_handler_that_still_needs_the_database(app, runner):
    async def body(job):
        job.app.shutdown.begin()
        await job.app.shutdown.signal()
        return (await runner.face(job.app).insert(Work(), delay=3600)).id

    runner.register(app, Work, body)
    async with app.connect():
        job = await app.insert(Work())
        assert await app.serve(signals=False) is ShutdownResult.SUCCESS
        assert (await app.jobs.get(job.id)).result > job.id


@pytest.mark.parametrize("commits", [True, False])
async def test_complete_follows_the_handlers_transaction(app, runner, commits):
    async def body(job):
        async with runner.transaction(job.app) as conn:
            await runner.face(job).complete(conn, "done")
            await runner.face(job.app).insert(Work(1), conn=conn, delay=3600)
            if not commits:
                raise OSError("before the commit")
        raise OSError("after the commit")

    runner.register(app, Work, body)
    async with app.running(signals=False):
        job = await finish(app, Work(), max_attempts=1)
        expected = (State.COMPLETED, "done", 2) if commits else (State.DISCARDED, None, 1)
        assert (job.state, job.result, await app.jobs.count()) == expected


async def test_middleware_reaches_the_handler_and_jobs_share_no_context(make_app, runner):
    @contextlib.asynccontextmanager
    async def work(job):
        tenant.set(job.args.n)
        with trio.move_on_after(0.05 if job.args.n == 3 else PATIENCE):
            yield

    def work_end(job, error):
        return trioqueue.SUCCESS if isinstance(error, LookupError) else None

    async def body(job):
        seen = [in_this_module("tenant").get(), in_this_module("litter").get()]
        in_this_module("litter").set("mine")
        if job.args.n == 2:
            raise LookupError
        if job.args.n == 3:
            await runner.hang(job)
        return seen

    app = make_app(
        plugins=[trioqueue.plugin(work=work, work_end=work_end)],
        queues={"default": trioqueue.Queue(concurrency=1)},
        max_attempts=1,
    )
    runner.register(app, Work, body)
    async with app.running(signals=False):
        jobs = await finish_all(app, await app.insert_many(map(Work, range(4))))
    assert [job.result for job in jobs] == [[0, None], [1, None], None, None]
    assert [job.state for job in jobs] == [State.COMPLETED] * 3 + [State.DISCARDED]
    assert "TooSlowError" in jobs[3].errors[0].error


async def test_a_def_that_outlives_its_timeout_keeps_its_job_until_it_returns(app):
    slow, timed_out, release = kind(timeout=0.02), threading.Event(), threading.Event()

    @app.handler(slow)
    def stubborn(job):
        with contextlib.suppress(trio.Cancelled):
            run_without_loop(InThread().hang(job))
        timed_out.set()
        release.wait(PATIENCE)

    async with app.running(signals=False):
        job = await app.insert(slow())
        await until(timed_out.is_set)
        assert (await app.jobs.get(job.id)).state is State.RUNNING
        release.set()
        await reaches(app, job.id, State.COMPLETED)


async def test_a_stuck_def_does_not_hold_up_shutdown(make_app):
    app = make_app(shutdown_timeout=0.05, flush_grace=0.4)
    started, release = threading.Event(), threading.Event()
    app.handler(Work)(lambda job: started.set() or release.wait(PATIENCE))
    async with app.running(signals=False):
        await app.insert(Work())
        await until(started.is_set)
    assert app.shutdown.result is ShutdownResult.TIMEOUT
    # Nobody else may start it while the thread runs on.
    assert app.sync.jobs.count(state="running") == 1
    release.set()


async def test_asyncio_handlers_and_resources_share_one_loop_that_ends_with_the_run(make_app):
    app = make_app(runner="asyncio")

    @contextlib.asynccontextmanager
    async def client():
        yield asyncio.get_running_loop()

    resource = app.resource(client)

    @app.handler(Work)
    async def handle(job):
        return asyncio.get_running_loop() is resource.value

    for _ in range(2):
        async with app.running(signals=False):
            assert (await finish(app, Work())).result is True
            loop = resource.value
        assert loop.is_closed()


async def test_asyncio_code_on_trio_names_the_fix(app):
    @app.handler(Work)
    async def handle(job):
        await asyncio.sleep(0.01)

    async with app.running(signals=False):
        job = await finish(app, Work(), max_attempts=1)
    assert 'runner="asyncio"' in job.errors[0].error


async def test_trio_code_on_asyncio_names_the_fix(app):
    @app.handler(Work, runner="asyncio")
    async def handle(job):
        await trio.sleep(0.01)

    async with app.running(signals=False):
        job = await finish(app, Work(), max_attempts=1)
    assert 'runner="trio"' in job.errors[0].error


async def test_work_that_a_blocking_decorator_has_done_is_not_repeated(app, caplog):
    async def double(job):
        return 2 * job.args.n

    @app.handler(Work)
    @functools.wraps(double)
    def blocking(job):
        return asyncio.run(double(job))

    async with app.running(signals=False):
        jobs = [await finish(app, Work(n), max_attempts=1) for n in (1, 2)]
    assert [job.result for job in jobs] == [2, 4]
    assert caplog.text.count("call it from a plain def") == 1


async def test_an_asyncio_handlers_stray_cancellation_fails_only_its_attempt(app):
    @app.handler(Work, runner="asyncio")
    async def handle(job):
        future = asyncio.Future()
        future.cancel()
        await future

    async with app.running(signals=False):
        job = await finish(app, Work(), max_attempts=1)
    assert "cancelled, but not by its caller" in job.errors[0].error


def test_under_an_asyncio_host_every_runner_works_and_asyncio_handlers_use_its_loop(app, runner):
    async def body(job):
        return id(asyncio._get_running_loop())

    async def main():
        async with app.running(signals=False), app.events() as events:
            job = await app.jobs.wait((await app.insert(Work())).id, PATIENCE)
            assert [(await anext(events)).type for _ in range(2)] == ["started", "completed"]
        assert (job.result == id(asyncio.get_running_loop())) == (type(runner) is OnAsyncio)

    runner.register(app, Work, body)
    asyncio.run(main())
    assert app.shutdown.result is ShutdownResult.SUCCESS


def test_cancelling_an_asyncio_host_hands_jobs_back(app, runner, database_url, schema, tmp_path):
    started = FileEvent(tmp_path)

    async def body(job):
        started.set()
        await runner.hang(job)

    async def main():
        async with app.running(signals=False):
            await app.insert(Work())
            await asyncio.to_thread(wait_until, started.is_set)
            asyncio.current_task().cancel()
            await asyncio.Event().wait()

    runner.register(app, Work, body)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    states = sql(database_url, f"select state, interruptions from {schema}.jobs")
    assert states == [("available", 1)]
