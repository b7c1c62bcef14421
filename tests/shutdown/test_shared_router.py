"""One router in two apps of one process: each run has its own topics and resources."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import httpx
import pytest

import trioqueue
from support.apps import Work, until
from trioqueue import App, Router, UsageError, testing
from trioqueue.integrations.prometheus import Prometheus


class Shared:
    """A router whose resource is the app that opened it."""

    def __init__(self):
        self.router = Router()
        self.topic = self.router.topic("news", Work)
        self.resource = self.router.resource(lambda: nullcontext(self.topic.app))
        self.seen = {}

    def apps(self, **arguments):
        apps = App(**arguments), App(**arguments)
        for app in apps:
            app.include(self.router)
        return apps

    def look(self):
        return self.topic.app, self.resource.value

    def note(self, place):
        self.seen.setdefault(place, set()).add(self.look())


@pytest.fixture
def shared(database_url, monkeypatch):
    monkeypatch.setenv("TRIOQUEUE_TEST_DATABASE_URL", database_url)
    return Shared()


def in_bare_thread(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.Context().run, function).result()


@pytest.mark.parametrize("sort", ["trio", "asyncio", "def"])
@pytest.mark.parametrize("chosen", [0, 1])
async def test_a_handler_publishes_into_its_own_apps_schema(shared, sort, chosen):
    async def handle(job):
        await shared.topic.publish(job.args)
        return shared.look() == (job.app, job.app)

    def handle_blocking(job):
        shared.topic.sync.publish(job.args)
        return shared.look() == (job.app, job.app)

    if sort == "def":
        shared.router.handler(Work)(handle_blocking)
    else:
        shared.router.handler(Work, runner=sort)(handle)
    apps = shared.apps()
    async with testing.running(apps[0]), testing.running(apps[1]):
        await apps[chosen].insert(Work(7))
        assert [job.result for job in await testing.drain(apps[chosen])] == [True]
        for app in apps:
            async with app.connect():
                expected = [Work(7)] if app is apps[chosen] else []
                assert await testing.published(shared.topic) == expected


async def test_all_that_a_run_calls_means_that_runs_app(shared, make_app):
    router, note = shared.router, shared.note
    hooks = ["work_begin", "job_finalize", "on_event", "on_metric", "periodic_jobs_start"]
    plugin = trioqueue.plugin(**{hook: lambda *_, hook=hook: note(hook) for hook in hooks})
    router.resource(lambda: nullcontext(note("factory")), runner="asyncio")
    router.periodic("often", 1, lambda tick: note("schedule"))
    shared.topic.subscribe("reader")(lambda message: note("subscriber"))

    @router.task
    async def task():
        note("task")
        await shared.topic.publish(Work())

    async def http(scope, receive, send):
        note(scope["type"])
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": 204})
            await send({"type": "http.response.body"})

    arguments = {"plugins": [plugin], "http": http, "listen_addr": "127.0.0.1:0"}
    a, b = make_app(**arguments), make_app(**arguments)
    a.include(router)
    b.include(router)
    places = [*hooks, "factory", "schedule", "subscriber", "task", "http", "lifespan"]
    # Isolated apps fire no schedules, so the other one stands by.
    with testing.isolated(b):
        async with (
            a.running(signals=False),
            b.connect(),
            httpx.AsyncClient(trust_env=False) as client,
        ):
            await client.get("http://{}:{}/".format(*a.http_address))
            await until(lambda: len(shared.seen) == len(places))
    assert shared.seen == {place: {(a, a)} for place in places}


async def test_one_app_stopping_takes_nothing_from_the_other(shared):
    shared.router.handler(Work)(lambda job: shared.look() == (job.app, job.app))
    a, b = shared.apps()
    async with testing.running(a):
        async with testing.running(b):
            assert shared.look() == (b, b)
        assert shared.look() == in_bare_thread(shared.look) == (a, a)
        await a.insert(Work())
        assert [job.result for job in await testing.drain(a)] == [True]


async def test_work_that_outlives_its_run_does_not_turn_to_the_other_app(shared):
    contexts = []
    shared.router.handler(Work)(lambda job: contexts.append(contextvars.copy_context()))
    a, b = shared.apps()
    async with testing.running(a):
        async with testing.running(b):
            await b.insert(Work())
            await testing.drain(b)
        assert contexts[0].run(lambda: shared.topic.app) is b
        with pytest.raises(UsageError, match="not open"):
            contexts[0].run(lambda: shared.resource.value)


def test_a_thread_that_belongs_to_neither_app_is_refused(shared):
    a, b = shared.apps()
    with testing.running(a), testing.running(b):
        for use in (lambda: shared.topic.sync.publish(Work()), lambda: shared.resource.value):
            with pytest.raises(UsageError, match="in use by 2 apps"):
                in_bare_thread(use)
        context = contextvars.copy_context()
        assert in_bare_thread(lambda: context.run(shared.look)) == (b, b)


def test_blocks_under_asyncio_mean_their_own_app(shared, database_url, schema):
    async def visit(app, both):
        async with app.running(signals=False):
            await both.wait()
            seen = shared.look()
            await both.wait()
            return seen

    async def main():
        both = asyncio.Barrier(2)
        return await asyncio.gather(visit(a, both), visit(b, both))

    a, b = shared.apps(database=database_url, schema=schema)
    assert asyncio.run(main()) == [(a, a), (b, b)]


def test_a_block_may_be_left_in_another_context_and_out_of_order(shared):
    a, b = shared.apps()
    first, second = testing.isolated(b), testing.isolated(a)
    first.__enter__()
    with second:
        contextvars.Context().run(first.__exit__, None, None, None)
        assert shared.topic.app is a
    assert shared.topic.app is b


async def test_a_block_of_an_app_without_the_router_changes_nothing(shared):
    a, b = shared.apps()
    async with testing.running(b), testing.running(a), App().running(signals=False):
        assert shared.look() == (a, a)


async def test_an_override_is_for_one_app(shared):
    shared.router.handler(Work)(lambda job: shared.resource.value == "fake")
    shared.topic.subscribe("reader")(lambda message: shared.resource.value == "fake")
    a, b = shared.apps()
    with testing.override(a, resources={shared.resource: "fake"}):
        assert "not open" in str((await testing.perform(b, Work())).error)
        async with testing.running(b):
            assert shared.resource.value is b
            assert (await testing.perform(a, Work())).result is True
            assert (await testing.perform(b, Work())).result is False
            assert (await testing.deliver(shared.topic, "reader", Work())).result is False
            with testing.isolated(a):
                assert (await testing.deliver(shared.topic, "reader", Work())).result is True


async def test_a_tick_by_hand_means_the_app_that_it_is_given(shared):
    shared.router.periodic("daily", "0 0 * * *", lambda tick: shared.note("tick"))
    a, b = shared.apps()
    async with testing.running(a), testing.running(b):
        await testing.tick(a, "daily")
    assert shared.seen == {"tick": {(a, a)}}


def test_each_app_warns_that_a_topic_has_no_subscription(shared, caplog):
    for app in shared.apps():
        with testing.isolated(app):
            shared.topic.sync.publish(Work())
            shared.topic.sync.publish(Work())
    assert caplog.text.count("has no subscription") == 2


async def test_what_an_apps_methods_call_back_means_that_app(shared):
    hooks = ["insert_begin", "insert_end", "job_finalize"]
    plugin = trioqueue.plugin(**{hook: lambda *_, hook=hook: shared.note(hook) for hook in hooks})
    shared.router.periodic("daily", "0 0 * * *", lambda tick: shared.note("fire"))
    a, b = shared.apps(plugins=[plugin])
    async with testing.running(a), testing.running(b):
        await a.jobs.cancel((await a.insert(Work())).id)
        await a.schedules.fire("daily")
    assert shared.seen == {place: {(a, a)} for place in [*hooks, "fire"]}


async def test_a_shared_prometheus_plugin_shows_each_apps_own_queues(shared):
    a, b = shared.apps(plugins=[Prometheus()])

    async def shows_the_queue(app):
        async with httpx.AsyncClient(trust_env=False) as client:
            response = await client.get("http://{}:{}/metrics".format(*app.http_address))
        return 'queue="only_in_a"' in response.text

    async with testing.running(a):
        await a.insert(Work(), queue="only_in_a")
        async with testing.running(b):
            assert [await shows_the_queue(a), await shows_the_queue(b)] == [True, False]
        assert await shows_the_queue(a)
