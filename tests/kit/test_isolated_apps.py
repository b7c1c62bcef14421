import asyncio
import contextlib
import signal
import threading
from datetime import UTC, datetime

import psycopg
import pytest
import trio

import trioqueue
from support.apps import Work, kind, until
from support.processes import python
from trioqueue import State, testing


async def test_each_run_starts_empty_and_the_settings_come_back(app):
    before, handler = app.settings, signal.getsignal(signal.SIGTERM)
    topic = app.topic("news", Work)
    for _ in range(3):
        async with testing.running(app):
            assert signal.getsignal(signal.SIGTERM) is handler
            assert (await app.jobs.count(), await testing.published(topic)) == (0, [])
            assert not any(queue.paused for queue in (await app.queues.stats()).values())
            assert (await app.insert(Work())).id == 1
            await topic.publish(Work())
            await app.queues.pause("default")
    assert app.settings == before


def test_a_transaction_that_one_test_left_open_does_not_reach_the_next(app, database_url):
    with psycopg.connect(database_url) as conn:
        with testing.isolated(app):
            app.sync.insert(Work(), conn=conn)
        with testing.isolated(app):
            conn.commit()
            assert app.sync.jobs.count() == 0


def test_two_apps_are_apart_and_one_cannot_be_isolated_twice(isolated_app):
    with testing.isolated(trioqueue.App()) as other:
        other.sync.insert(Work())
        assert isolated_app.sync.jobs.count() == 0
    with (
        pytest.raises(trioqueue.UsageError, match="already isolated"),
        testing.running(isolated_app),
    ):
        pass


async def test_inserted_and_published_see_inside_a_transaction(app):
    heard, unheard = app.topic("heard", Work), app.topic("unheard", Work)
    for name in "ab":
        heard.subscribe(name)(lambda message: None)
    with testing.isolated(app):
        async with app.transaction() as conn:
            await app.insert_many([Work(2), kind("other")(), Work(1)], conn=conn)
            assert (await heard.publish(Work(3), conn=conn)).deliveries == 2
            await unheard.publish_many([Work(5), Work(4)], conn=conn)
            assert await testing.inserted(app, Work, conn=conn) == [Work(2), Work(1)]
            assert await testing.published(heard, conn=conn) == [Work(3)]
            assert await testing.inserted(app, Work, conn=None) == []
            assert await testing.published(heard, conn=None) == []
        assert await testing.published(unheard) == [Work(5), Work(4)]


@pytest.mark.parametrize("way_in", [testing.running, testing.isolated])
def test_drain_follows_chains_of_handlers_hooks_dependants_and_messages(way_in):
    async def job_finalize(job, state):
        if job.kind == "work" and job.args.n == 0:
            await trio.sleep(0.03)
            await topic.publish(Work(9))

    app, seen = trioqueue.App(plugins=[trioqueue.plugin(job_finalize=job_finalize)]), []
    topic = app.topic("news", Work)
    topic.subscribe("reader")(lambda message: seen.append(message.data.n))

    @app.handler(Work)
    async def count_down(job):
        seen.append(job.args.n)
        if job.args.n:
            await app.insert(Work(job.args.n - 1), after=[job.id])

    with way_in(app):
        app.sync.insert(Work(2))
        assert [job.state for job in testing.sync.drain(app)] == [State.COMPLETED] * 4
        assert (seen, testing.sync.drain(app)) == ([2, 1, 0, 9], [])


async def test_drain_raises_a_failure_that_came_before_it_once(app):
    @app.handler(Work)
    async def fail(job):
        raise LookupError("mine")

    async with testing.running(app):
        await app.jobs.wait((await app.insert(Work(), max_attempts=1)).id)
        with pytest.raises(LookupError, match="mine") as caught:
            await testing.drain(app)
        assert "Job 1 work" in caught.value.__notes__[0]
        assert await testing.drain(app) == []


async def test_what_is_not_due_waits_unless_scheduled_is_set():
    app = trioqueue.App(queues={"default": trioqueue.Queue(ordered=True)}, retry=lambda job: 3600)
    held = kind("held", queue="held")
    app.handler(held)(lambda job: None)
    app.handler(Work)(lambda job: 1 / (job.attempt > job.args.n))
    async with testing.running(app):
        await app.queues.pause("held")
        await app.insert(held())
        await app.insert_many([Work(2), Work(0)], key="k")
        await app.insert(Work(0), delay=3600)
        [first] = await testing.drain(app, raise_failures=False)
        assert first.state is State.RETRYABLE
        jobs = await testing.drain(app, scheduled=True, raise_failures=False)
        assert [(job.state, job.attempt) for job in jobs] == [("completed", n) for n in (3, 1, 1)]


async def test_drain_gives_up_on_a_job_that_never_ends(app):
    @app.handler(Work)
    async def snooze(job):
        raise trioqueue.Snooze(60)

    async with testing.running(app):
        await app.insert(Work())
        with pytest.raises(TimeoutError, match=r"1 \(work\)"):
            await testing.drain(app, scheduled=True, timeout=0.1)


def test_schedules_fire_only_by_tick(app):
    app.periodic("often", 1, lambda at: Work(at.year))
    with testing.running(app):
        testing.sync.tick(app, "often", datetime(2040, 1, 1, tzinfo=UTC))
        assert (testing.sync.inserted(app, Work), app.sync.schedules.list()) == ([Work(2040)], [])


def test_the_helpers_work_under_asyncio(app):
    app.handler(Work)(lambda job: job.args.n)

    async def main():
        async with testing.running(app):
            await app.insert(Work(4))
            return [job.result for job in await testing.drain(app)]

    assert asyncio.run(main()) == [4]


def test_a_failed_start_reaches_a_blocking_test(app):
    app.resource(lambda: contextlib.nullcontext(1 / 0))
    with pytest.raises(trioqueue.StartupError, match="ZeroDivisionError"), testing.running(app):
        pass


@pytest.mark.parametrize("is_left_open", [False, True])
def test_the_helpers_refuse_the_real_database_unless_the_test_connects(make_app, is_left_open):
    app = make_app()
    app.handler(Work)(lambda job: None)
    app.periodic("often", 60, Work(1))
    app.sync.insert(Work(), delay=3600)
    if not is_left_open:
        app.sync.close()
    for misuse in (
        lambda: testing.sync.drain(app, scheduled=True),
        lambda: testing.sync.tick(app, "often"),
        lambda: testing.sync.inserted(app, Work),
    ):
        with pytest.raises(trioqueue.UsageError, match=r"real database.*testing\.isolated"):
            misuse()
    assert [job.state for job in app.sync.jobs.list()] == ["scheduled"]

    async def on_purpose():
        async with app.connect():
            return await testing.inserted(app, Work)

    assert trio.run(on_purpose) == [Work()]


def crash_when(app, trigger):
    @app.task
    async def crash():
        await trio.to_thread.run_sync(trigger.wait, abandon_on_cancel=True)
        raise OSError


async def test_a_crash_stops_drain_and_is_raised_on_leaving(app):
    app.handler(Work)(lambda job: None)
    crash_when(app, trigger := threading.Event())

    async def test():
        async with testing.running(app):
            trigger.set()
            await until(lambda: app.shutdown.result)
            await app.insert(Work())
            with pytest.raises(trioqueue.TrioqueueError, match="crashed"):
                await testing.drain(app, timeout=2)

    with pytest.raises(trioqueue.TrioqueueError, match="FAILED"):
        await test()


def test_a_resource_that_fails_to_close_is_raised_by_running_and_by_drain(app):
    @app.resource
    @contextlib.contextmanager
    def leaky():
        yield
        raise OSError

    with pytest.raises(trioqueue.TrioqueueError, match="FAILED"), testing.running(app):
        pass
    with testing.isolated(app), pytest.raises(trioqueue.TrioqueueError, match="FAILED"):
        testing.sync.drain(app)


async def test_drain_does_not_wait_for_jobs_that_a_shutdown_will_not_start(app):
    app.handler(Work)(lambda job: None)
    async with testing.running(app):
        stop = app.shutdown.signal()
        app.shutdown.begin()
        await stop
        await app.insert(Work())
        with pytest.raises(trioqueue.UsageError, match="shutting down"):
            await testing.drain(app, timeout=2)


def test_drain_warns_of_jobs_that_the_app_does_not_work(isolated_app):
    app = isolated_app
    app.handler(Work)(lambda job: None)
    app.sync.insert(kind("later")(), delay=3600)
    assert testing.sync.drain(app) == []
    app.sync.insert_many([Work(), kind("stray")(), trioqueue.Insert(Work(), queue="other")])
    with pytest.warns(UserWarning, match=r": stray in queue default, work in queue other\."):
        assert len(testing.sync.drain(app)) == 1
    with pytest.warns(UserWarning, match="later in queue default"):
        testing.sync.drain(app, scheduled=True)


@pytest.mark.parametrize("helper", ["drain", "tick", "perform", "deliver"])
async def test_a_blocking_helper_in_an_async_test_names_the_awaited_one(app, helper):
    with pytest.raises(trioqueue.UsageError, match=rf"await testing\.{helper}"):
        getattr(testing.sync, helper)(app)


def test_the_test_database_may_be_named_embedded(tmp_path):
    program = (
        "import trioqueue; from trioqueue import testing\n"
        "with testing.isolated(trioqueue.App()), testing.isolated(trioqueue.App(), 'embedded'): ..."
    )
    with python("-c", program, cwd=tmp_path, TRIOQUEUE_TEST_DATABASE_URL="embedded") as run:
        assert run.wait(60) == 0
    assert not (tmp_path / ".trioqueue").exists()


class TestFixture:
    @pytest.fixture
    def app(self, app):
        @app.handler(Work)
        async def where(job):
            return threading.get_ident()

        return app

    async def test_in_a_trio_test_it_shares_the_loop_and_signal_waits_for_begin(self, running_app):
        await running_app.insert(Work())
        assert [job.result for job in await testing.drain(running_app)] == [threading.get_ident()]
        stop = running_app.shutdown.signal()
        running_app.shutdown.begin()
        await stop

    def test_in_a_blocking_test_it_runs_beside(self, running_app):
        job = running_app.sync.jobs.wait(running_app.sync.insert(Work()).id)
        assert job.result not in (None, threading.get_ident())


def test_the_plugin_loads_nothing_in_a_run_that_does_not_use_it(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    assert 'trioqueue.testing.pytest_plugin' in sys.modules\n"
        "    assert not {'trio', 'psycopg', 'attrs', 'hypothesis', 'click'} & set(sys.modules)\n"
    )
    command = ["-m", "pytest", "-p", "trioqueue"]
    with python(*command, cwd=tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1) as run:
        assert run.wait() == 0
