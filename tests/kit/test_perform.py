import asyncio
import base64
import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

import trioqueue
from support.apps import Work, kind
from trioqueue import State, testing

DRIVERS = {
    "trio": lambda *args, **options: trio.run(lambda: testing.perform(*args, **options)),
    "asyncio": lambda *args, **options: asyncio.run(testing.perform(*args, **options)),
    "blocking": testing.sync.perform,
}


@pytest.fixture(params=DRIVERS)
def perform(request):
    return DRIVERS[request.param]


def act(job):
    if job.args.n == 1:
        raise OSError("no")
    if job.args.n == 2:
        raise trioqueue.Snooze(5)
    if job.args.n == 3:
        raise trioqueue.CancelJob
    return [job.attempt, job.priority, job.metadata]


async def async_act(job):
    return act(job)


@pytest.mark.parametrize(
    ("handler", "runner"),
    [
        (act, None),
        (async_act, "trio"),
        (async_act, "asyncio"),
        (act, "process"),
        (async_act, "process"),
    ],
)
def test_each_outcome_on_each_runner(perform, handler, runner):
    app = trioqueue.App(max_attempts=3, retry=lambda job: job.attempt * 10)
    app.handler(Work, runner=runner)(handler)

    done = perform(app, Work(0), 2, priority=4, metadata={"a": 1})
    assert (done.state, done.result, done.error) == (State.COMPLETED, [2, 4, {"a": 1}], None)
    failed = perform(app, Work(1), attempt=2)
    assert (failed.state, failed.delay, type(failed.error)) == (State.RETRYABLE, 20, OSError)
    assert perform(app, Work(1), attempt=3).state is State.DISCARDED
    snoozed = perform(app, Work(2))
    assert (snoozed.state, snoozed.delay, snoozed.error) == (State.SCHEDULED, 5, None)
    assert perform(app, Work(3)).state is State.CANCELLED


def test_insert_and_work_plugins_both_run(perform):
    calls = []

    class Wraps(trioqueue.Plugin):
        def insert_begin(self, params):
            params.encoded_args = json.dumps(
                base64.b64encode(params.encoded_args).decode()
            ).encode()

        def work_begin(self, job):
            job.encoded_args = base64.b64decode(json.loads(job.encoded_args))

        def on_event(self, event):
            calls.append(event.type)

        def job_finalize(self, job, state):
            calls.append(f"final {state}")

    app = trioqueue.App(plugins=[Wraps()])
    app.handler(Work)(lambda job: job.args.n)
    assert perform(app, Work(7)).result == 7
    assert calls == ["started", "completed", "final completed"]


def test_a_def_handler_times_out(app, perform):
    slow = kind(timeout=0.02)

    @app.handler(slow)
    def spin(job):
        while not threading.Event().wait(0.002):
            job.check_cancelled()

    assert isinstance(perform(app, slow()).error, trio.TooSlowError)


async def test_timeouts_follow_a_mock_clock(app, autojump_clock):
    @app.handler(Work)
    async def sleep(job):
        await trio.sleep(job.args.n)

    assert (await testing.perform(app, Work(59))).state is State.COMPLETED
    assert isinstance((await testing.perform(app, Work(61))).error, trio.TooSlowError)


def test_steps_carry_over_to_the_next_attempt(app, perform):
    charges = []

    def charge() -> tuple[int, str]:
        charges.append(1)
        return 1, "ok"

    @app.handler(Work)
    def order(job):
        assert job.sync.step("charge", charge) == (1, "ok")
        if job.attempt == 1:
            raise OSError
        job.sync.complete(object(), "shipped")

    first = perform(app, Work())
    second = perform(app, Work(), 2, steps=first.steps)
    assert (first.state, first.steps) == (State.RETRYABLE, {"charge": [1, "ok"]})
    assert (second.state, second.result, charges) == (State.COMPLETED, "shipped", [1])


def test_a_handler_cannot_reach_the_real_database_but_can_an_isolated_one(app, perform):
    app.handler(Work)(lambda job: app.sync.insert(Work(1)).id)
    assert "testing.isolated(app)" in str(perform(app, Work()).error)
    with testing.isolated(app):
        assert perform(app, Work()).error is None
        assert testing.sync.inserted(app, Work) == [Work(1)]


@pytest.mark.parametrize("way", ["sync", "async", "thread", "hook", "other app"])
def test_a_pool_that_is_already_open_is_out_of_reach_too(make_app, perform, way):
    async def insert(job):
        await job.app.insert(Work())

    def from_a_thread(job):
        with ThreadPoolExecutor(1) as threads:
            threads.submit(app.sync.insert, Work()).result()

    app = make_app(hooks=[trioqueue.plugin(work_begin=insert)] if way == "hook" else [])
    other = make_app()
    handlers = {
        "sync": lambda job: app.sync.insert(Work()).id,
        "async": insert,
        "thread": from_a_thread,
        "hook": lambda job: None,
        "other app": lambda job: other.sync.insert(Work()).id,
    }
    app.handler(Work)(handlers[way])
    assert app.sync.jobs.count() == other.sync.jobs.count() == 0
    assert "testing.isolated(app)" in str(perform(app, Work()).error)
    assert app.sync.jobs.count() == 0


def test_an_error_after_complete_is_a_failure(app, perform):
    @app.handler(Work)
    def roll_back(job):
        job.sync.complete(object(), "never stored")
        raise OSError

    outcome = perform(app, Work())
    assert (outcome.state, outcome.result, type(outcome.error)) == (State.RETRYABLE, None, OSError)


def test_an_override_that_outlasts_a_run_does_not_bring_back_the_closed_value(app):
    cache = app.resource(lambda: contextlib.nullcontext("real"))
    with contextlib.ExitStack() as stack:
        with testing.running(app):
            stack.enter_context(testing.override(app, resources={cache: "fake"}))
        assert cache.value == "fake"
    with pytest.raises(trioqueue.UsageError, match="not open"):
        _ = cache.value


def test_a_blocking_test_runs_a_def_handler_on_its_own_thread(app):
    app.handler(Work)(lambda job: threading.get_ident())
    assert testing.sync.perform(app, Work()).result == threading.get_ident()


async def test_deliver_attempts_one_subscriber(app):
    topic = app.topic("news", Work, key="n")

    @topic.subscribe("reader", max_attempts=2)
    async def read(message):
        return [message.data.n, message.key, message.attributes, message.subscription]

    outcome = await testing.deliver(topic, "reader", Work(3), attributes={"a": "b"})
    assert (outcome.result, outcome.job.max_attempts) == ([3, "3", {"a": "b"}, "reader"], 2)


async def test_mistakes_are_named(app):
    with pytest.raises(trioqueue.UsageError, match="no handler for work"):
        await testing.perform(app, Work())
    app.handler(Work)(act)
    with pytest.raises(trioqueue.InvalidJob, match=r"Work\.n"):
        await testing.perform(app, Work("seven"))
    with pytest.raises(trioqueue.UsageError, match="attempt"):
        await testing.perform(app, Work(), attempt=26)


async def test_override_swaps_a_resource_for_attempts_and_runs_and_puts_it_back(app):
    opened = []
    cache = app.resource(lambda: opened.append(1) or contextlib.nullcontext("real"))
    app.handler(Work)(lambda job: cache.value)

    with testing.override(app, resources={cache: "fake"}):
        async with testing.running(app):
            await app.insert(Work())
            assert [job.result for job in await testing.drain(app)] == ["fake"]
        assert ((await testing.perform(app, Work())).result, opened) == ("fake", [])
    async with testing.running(app):
        with testing.override(app, resources={cache: "fake"}):
            assert cache.value == "fake"
        assert (await testing.perform(app, Work())).result == "real"
    with (
        pytest.raises(trioqueue.UsageError, match="each key"),
        testing.override(app, resources={"cache": 1}),
    ):
        pass
