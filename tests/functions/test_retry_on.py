"""`retry_on`, `Discard` and `backoff`."""

import asyncio
import time
from datetime import timedelta

import psycopg
import pytest
import trio

import trioqueue
from support.apps import PATIENCE, Work, at_once, finish, kind
from trioqueue import ConfigurationError, Discard, backoff, testing

ERRORS = [ConnectionError(), KeyError("gone"), Discard("no such user")]


async def on_a_loop(job):
    raise ERRORS[job.args.n]


def in_a_thread(job):
    raise ERRORS[job.args.n]


@pytest.mark.parametrize(
    ("handler", "runner"), [(on_a_loop, None), (on_a_loop, "asyncio"), (in_a_thread, None)]
)
async def test_only_what_is_listed_is_retried(app, caplog, handler, runner):
    Args = kind(retry_on=(OSError, Discard), retry=at_once, max_attempts=3)
    app.handler(Args, runner=runner)(handler)
    async with app.running():
        jobs = [await finish(app, Args(n)) for n in range(3)]
    assert [(job.state, job.attempt) for job in jobs] == [("discarded", n) for n in (3, 1, 1)]
    assert jobs[1].errors[0].error == "KeyError: 'gone'"
    assert jobs[2].errors[0].error.endswith("Discard: no such user")
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 2 + ["ERROR"] * 3
    assert "retry_on does not list" in caplog.records[3].getMessage()


async def state_after(error, **options):
    app, Args = trioqueue.App(), kind(**options)

    @app.handler(Args)
    async def work(job):
        raise error

    return (await testing.perform(app, Args())).state


@pytest.mark.parametrize(
    ("error", "retry_on", "state"),
    [
        (Discard(), None, "discarded"),
        (ExceptionGroup("", [Discard()]), None, "discarded"),
        (OSError(), OSError, "retryable"),
        (OSError(), (), "discarded"),
        (ExceptionGroup("", [OSError(), TimeoutError()]), [OSError], "retryable"),
        (ExceptionGroup("", [OSError(), KeyError()]), [OSError], "discarded"),
        (trioqueue.Snooze(5), (), "scheduled"),
        (trioqueue.CancelJob(), (), "cancelled"),
        (trioqueue.PoolTimeout(), (), "retryable"),
        (trioqueue.DatabaseUnavailable(), (), "retryable"),
        (psycopg.errors.UniqueViolation(), (), "discarded"),
    ],
)
async def test_what_each_error_leads_to(error, retry_on, state):
    assert await state_after(error, retry_on=retry_on) == state


async def test_a_plugins_error_and_args_that_do_not_fit_are_not_the_handlers():
    def garble(job):
        job.encoded_args = b'{"n": "one"}'

    for hook in (lambda job: 1 / 0, garble):
        plugins = [trioqueue.plugin(work_begin=hook)]
        assert await state_after(KeyError(), retry_on=(), plugins=plugins) == "retryable"


async def test_a_timeout_is_retried_whatever_the_handler_makes_of_it():
    app, options = trioqueue.App(), {"timeout": 0.02, "retry_on": ()}

    @app.function(**options)
    async def on_trio():
        try:
            await trio.sleep_forever()
        finally:
            raise KeyError

    @app.function(**options, runner="asyncio")
    async def on_asyncio():
        await asyncio.sleep(PATIENCE)

    @app.function(**options)
    def blocking():
        while True:
            time.sleep(0.005)
            trioqueue.current_job().check_cancelled()

    for function in (on_trio, on_asyncio, blocking):
        assert (await testing.perform(app, function.args())).state == "retryable"


async def test_losing_the_connection_to_our_database_is_retried(app):
    @app.function(retry_on=(), retry=at_once)
    async def unlucky():
        if (job := trioqueue.current_job()).attempt == 1:
            async with app.transaction() as conn:
                await conn.execute("select pg_terminate_backend(pg_backend_pid())")
        return job.attempt

    async with app.running():
        assert await app.jobs.result(await unlucky.insert(), timeout=PATIENCE) == 2


async def test_a_subscriber_takes_retry_on_too():
    topic = trioqueue.App().topic("numbers", Work)
    topic.subscribe("strict", retry_on=OSError)(lambda message: 1 / 0)
    assert (await testing.deliver(topic, "strict", Work())).state == "discarded"


@pytest.mark.parametrize("retry_on", ["OSError", OSError(), [int], True])
def test_retry_on_must_list_classes_of_exceptions(retry_on):
    with pytest.raises(ConfigurationError, match="classes of exceptions"):
        kind(retry_on=retry_on)


def waits(policy, *attempts):
    return [policy(testing.make_job(Work(), attempt=n, max_attempts=10**9)) for n in attempts]


def test_backoff_grows_by_its_factor_up_to_its_longest():
    assert waits(backoff(2, longest=10, jitter=0), 1, 2, 3, 4, 10**9) == [2, 4, 8, 10, 10]
    assert waits(backoff(timedelta(minutes=1), 1, jitter=0), 1, 50) == [60, 60]
    assert waits(backoff(1, 10, jitter=0), 3, 25) == [100, 86_400]


def test_jitter_spreads_the_waits_and_never_past_the_longest():
    policy = backoff(100, longest=200, jitter=0.5)
    first, capped = waits(policy, *[1] * 50), waits(policy, *[9] * 50)
    assert 50 <= min(first) < 100 < max(first) <= 150
    assert 100 <= min(capped) < max(capped) <= 200


@pytest.mark.parametrize(
    "arguments",
    [
        {"first": 0},
        {"first": "2s"},
        {"first": 10, "longest": 5},
        {"first": 1, "factor": 0.5},
        {"first": 1, "factor": float("nan")},
        {"first": 1, "jitter": True},
        {"first": 1, "jitter": 2},
    ],
)
def test_backoff_refuses_what_is_out_of_range(arguments):
    with pytest.raises(ConfigurationError, match="backoff's"):
        backoff(**arguments)
