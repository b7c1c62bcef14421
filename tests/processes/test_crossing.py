"""What a handler has in its child process, and what comes back from there."""

import contextlib
import contextvars
import logging
import os
import sys
import threading

import psycopg
import pytest
import trio

import trioqueue
from support import child_service as service
from support.apps import PATIENCE, Work, at_once, finish, kind, until
from support.child_work import Do
from support.in_child import FileEvent, in_child
from trioqueue import testing

connection = contextvars.ContextVar("connection", default="none")


@pytest.fixture
def notes(tmp_path, monkeypatch, database_url):
    """Gives what `support.child_service` has noted in child processes."""
    monkeypatch.setenv("NOTES", str(path := tmp_path / "notes"))
    monkeypatch.setenv("TRIOQUEUE_TEST_DATABASE_URL", database_url)

    def read():
        lines = [line.split(" ", 1) for line in path.read_text().splitlines()]
        return [text for pid, text in lines if int(pid) != os.getpid()]

    return read


async def test_a_child_opens_the_resources_that_it_reads_once_and_closes_them(notes, monkeypatch):
    # Longer than the job's timeout, towards which neither this nor the import counts.
    async with testing.running(service.app) as app:
        monkeypatch.setenv("LOADING_SECONDS", "0.7")
        jobs = [await finish(app, service.read.args()) for _ in range(2)]
    assert [job.result for job in jobs] == ["reader of model"] * 2
    assert ", ".join(notes()) == (
        "open plugin, open job read, open model, open reader of model, close job read, "
        "open job read, close job read, close reader of model, close model, flush, close plugin"
    )


async def test_in_the_kit_a_child_uses_the_tests_schema_and_the_apps_insert_plugins(notes):
    with testing.isolated(service.app) as app:
        await service.insert.insert()
        await service.use_async_resource.insert()
        inserting, refused = await testing.drain(app, raise_failures=False)
        inserted = await app.jobs.get(inserting.result)
    assert inserted.metadata["inserted by"] != os.getpid()
    assert "is an async context manager, which a child" in refused.errors[0].error


async def test_an_override_reaches_a_child_which_never_opens_the_real_resource(notes):
    async with testing.running(service.app) as app:
        with testing.override(app, resources={service.model: threading.Lock()}):
            refused = await finish(app, service.read.args())
        with testing.override(app, resources={service.model: "a fake"}):
            assert (await finish(app, service.read.args())).result == "reader of a fake"
    assert "cannot be pickled" in refused.errors[0].error
    assert "open model" not in notes()


async def test_perform_keeps_the_handler_in_the_tests_process_with_its_mocks(notes):
    fake = threading.Lock()
    with testing.override(service.app, resources={service.on_a_loop: fake}):
        outcome = await testing.perform(service.app, service.use_async_resource.args())
    assert (outcome.state, notes()) == ("completed", [])


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
async def test_an_async_def_runs_on_the_apps_loop_and_is_cancelled_there(notes, loop):
    with service.app.configured(runner=loop):
        async with testing.running(service.app) as app:
            count, pid = (await finish(app, service.wait_on_a_loop.args(0))).result
            waiting = await service.wait_on_a_loop.insert(600)
            await until(lambda: notes().count("waiting") == 2)
            await app.jobs.cancel(waiting.id)
            job = await app.jobs.wait(waiting.id, PATIENCE)
    assert (count, job.state, notes().count("unwound")) == (1, "cancelled", 2)
    assert pid != os.getpid()


async def test_records_reach_the_workers_handlers_before_the_job_ends(pool_app, caplog):
    caplog.set_level(logging.INFO, "shop")
    async with pool_app().running(signals=False) as app:
        job = await finish(app, Do("log"))
        page, caught, long = [each for each in caplog.records if each.name == "shop.ocr"]
    assert (page.getMessage(), page.pages, page.funcName) == ("page 3 of 100%", [1, 2], "log")
    assert (page.process, page.lock[:15]) == (job.result, "<unlocked _thre")
    assert caught.exc_info[0] is ValueError
    assert 'raise ValueError("no")' in caplog.text
    assert len(long.getMessage()) > 10**6


@pytest.mark.parametrize("way", ["direct", "pgbouncer"])
async def test_steps_and_dependencies_work_on_the_childs_own_connections(make_app, request, way):
    url = request.getfixturevalue("pgbouncer" if way == "pgbouncer" else "database_url")
    app, First = make_app(url, retry=at_once), kind("first")

    def work(job):
        pid = job.sync.step("once", os.getpid)
        if job.attempt == 1:
            os._exit(1)
        with psycopg.connect(job.app.conninfo, prepare_threshold=None) as conn:
            job.sync.complete(conn, [pid != os.getpid(), job.sync.dependencies()[0].result])

    app.handler(First)(lambda job: "first")
    in_child(app, Work, work)
    async with app.running(signals=False):
        job = await finish(app, Work(), after=[(await app.insert(First())).id])
    assert (job.result, job.attempt) == ([True, "first"], 2)


async def test_retry_on_judges_the_handlers_errors_and_not_a_dead_child(app):
    Args = kind(retry_on=(OSError,), retry=at_once)

    def work(job):
        if job.attempt == 1:
            os._exit(1)
        raise {2: TimeoutError(), 3: trioqueue.Discard("never")}[job.attempt + job.args.n]

    def unlisted(job):
        raise KeyError("unlisted")

    Other = kind("other", retry_on=(OSError,), retry=at_once)
    in_child(app, Args, work)
    in_child(app, Other, unlisted)
    async with app.running(signals=False):
        jobs = [await finish(app, Args()), await finish(app, Other())]
    assert [(job.state, job.attempt) for job in jobs] == [("discarded", 3), ("discarded", 1)]


async def test_a_child_that_dies_after_completing_its_job_is_not_said_to_have_failed(app, caplog):
    def work(job):
        with psycopg.connect(job.app.conninfo) as conn:
            job.sync.complete(conn, "done")
        os._exit(3)

    in_child(app, Work, work)
    async with app.running(signals=False):
        job = await finish(app, Work())
        await until(lambda: "exited with 3" in caplog.text)
    assert (job.state, job.result, job.errors) == ("completed", "done", [])
    [logged] = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert "it stays completed" in logged.message


async def test_a_handler_that_finishes_in_the_second_it_is_given_completes(app, tmp_path):
    started = FileEvent(tmp_path)

    def work(job):
        started.set()
        with contextlib.suppress(BaseException):
            while not threading.Event().wait(0.005):
                job.check_cancelled()
        return "late"

    in_child(app, Work, work)
    async with app.running(signals=False):
        inserted = await app.insert(Work())
        await until(started.is_set)
        await app.jobs.cancel(inserted.id)
        assert (await app.jobs.wait(inserted.id, PATIENCE)).result == "late"


async def test_a_variable_that_cannot_cross_is_logged_once(make_app, caplog, monkeypatch):
    class Library:
        """As cffi puts among the modules, which are searched for each variable's name."""

        __slots__, __class__ = (), type(sys)

    monkeypatch.setitem(sys.modules, "library", Library())

    @contextlib.asynccontextmanager
    async def work(job):
        connection.set(threading.Lock())
        contextvars.ContextVar("nameless").set(1)
        job.metadata["seen"] = True
        yield

    app = make_app(plugins=[trioqueue.plugin(work=work)])
    in_child(app, Work, lambda job: job.metadata)
    async with app.running(signals=False):
        assert [(await finish(app, Work())).result for _ in range(2)] == [{"seen": True}] * 2
    assert caplog.text.count("test_crossing:connection cannot be pickled") == 1


async def test_waiting_for_a_connection_counts_towards_no_timeout(make_app, caplog, tmp_path):
    app, release = make_app(pool_size=1, pool_timeout=1), FileEvent(tmp_path)

    def work(job):
        async def hold():
            async with job.app.connection():
                held.set()
                await until(release.is_set)

        held = threading.Event()
        threading.Thread(target=trio.run, args=[hold]).start()
        held.wait()
        return job.app.sync.jobs.count()

    in_child(app, Quick := kind(timeout=0.8, max_attempts=1), work)
    async with app.running(signals=False):
        inserted = await app.insert(Quick())
        await until(lambda: "for a pooled connection" in caplog.text)
        release.set()
        assert (await app.jobs.wait(inserted.id, PATIENCE)).result == 1


async def test_a_pool_that_waits_for_its_own_jobs_is_reported(make_app, caplog, monkeypatch):
    monkeypatch.setattr("trioqueue.engine.execute.deadlocks.LOOK_EVERY", 0.05)
    app = make_app(process_pool=trioqueue.ProcessPool(1), shutdown_timeout=0)
    in_child(app, Work, lambda job: job.app.sync.jobs.wait(job.app.sync.insert(Work()).id))
    async with app.running(signals=False):
        await app.insert(Work())
        await until(lambda: "they take every process that could run it" in caplog.text)
