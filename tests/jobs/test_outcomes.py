"""Each way in which an attempt can end."""

import contextvars
import logging
from datetime import UTC, datetime, timedelta

import attrs
import psycopg
import pytest
import trio

import trioqueue
from support.apps import Work, at_once, finish, finish_all, kind, reaches, sql, until


async def test_a_returned_value_is_stored_as_the_result(app):
    @app.handler(Work)
    async def work(job):
        return {"double": job.args.n * 2, "attempt": job.attempt}

    async with app.running(signals=False):
        job = await finish(app, Work(21))
    assert (job.state, job.result, job.errors) == ("completed", {"double": 42, "attempt": 1}, [])
    assert job.created_at <= job.started_at <= job.finished_at


async def test_a_job_knows_its_options_and_its_earlier_errors(make_app):
    app, seen = make_app(retry=at_once), []

    @app.handler(Work)
    async def work(job):
        seen.append(job)
        if job.attempt == 1:
            raise ValueError("first")

    async with app.running(signals=False):
        stored = await finish(app, Work(1), priority=3, tags=["a"], metadata={"m": 1}, key=7)
    job = seen[1]
    assert (job.id, job.kind, job.queue, job.app) == (stored.id, "work", "default", app)
    assert (job.priority, job.tags, job.metadata, job.key) == (3, ("a",), {"m": 1}, "7")
    assert (job.attempt, job.max_attempts, job.crashes, job.interruptions) == (2, 25, 0, 0)
    assert job.encoded_args == b'{"n":1}'
    assert (job.created_at, job.started_at) == (stored.created_at, stored.started_at)
    assert [error.error for error in job.errors] == ["ValueError: first"]


async def test_a_failure_is_recorded_logged_and_retried_after_attempt_to_the_fourth(app, caplog):
    @app.handler(Work)
    async def work(job):
        raise KeyError("lost")

    async with app.running(signals=False):
        id = (await app.insert(Work(987654))).id
        for attempt in (1, 2, 3):
            job = await until(lambda: _retryable_after(app, id, attempt))  # noqa: B023
            wait = (job.run_at - job.errors[-1].at).total_seconds()
            assert 0.9 * attempt**4 <= wait <= 1.1 * attempt**4
            if attempt < 3:
                await app.jobs.retry(id)
    assert job.errors[0].error == "KeyError: 'lost'"
    assert 'raise KeyError("lost")' in job.errors[0].traceback
    first = caplog.records[0]
    assert (first.name, first.levelno, first.exc_info[0]) == (
        "trioqueue",
        logging.WARNING,
        KeyError,
    )
    assert f"job {id} (work) failed on attempt 1" in first.getMessage()
    assert "987654" not in caplog.text


async def _retryable_after(app, id, attempt):
    job = await app.jobs.get(id)
    return job if len(job.errors) == attempt and job.state != "running" else None


async def test_a_job_is_discarded_when_its_attempts_are_used_up(app, caplog):
    args = kind(max_attempts=3, retry=at_once)

    @app.handler(args)
    async def work(job):
        raise ValueError(job.attempt)

    async with app.running(signals=False):
        job = await finish(app, args())
    assert (job.state, job.attempt) == ("discarded", 3)
    assert [error.attempt for error in job.errors] == [1, 2, 3]
    assert [record.levelname for record in caplog.records] == ["WARNING", "WARNING", "ERROR"]


@pytest.mark.parametrize(
    ("policy", "seconds"),
    [
        (lambda job: 500, 500),
        (lambda job: timedelta(minutes=10), 600),
        (lambda job: datetime.now(UTC) + timedelta(seconds=700), 700),
        (lambda job: 1 / 0, 1),
        (lambda job: float("nan"), 1),
    ],
)
async def test_a_retry_function_sets_the_wait_and_a_broken_one_gets_the_default(
    app, policy, seconds
):
    args = kind(retry=policy)

    @app.handler(args)
    async def work(job):
        app.shutdown.begin()
        raise ValueError

    async with app.connect():
        id = (await app.insert(args())).id
        await app.serve(signals=False)
        job = await app.jobs.get(id)
    assert (job.run_at - job.errors[0].at).total_seconds() == pytest.approx(seconds, rel=0.11)


async def test_a_handler_that_outlives_its_timeout_fails_and_shows_where_it_waited(app):
    args = kind(timeout=0.05, max_attempts=1)

    @app.handler(args)
    async def work(job):
        await trio.sleep(job.args.n)

    async with app.running(signals=False):
        slow, quick = await finish(app, args(100)), await finish(app, args(0))
    assert (slow.state, quick.state) == ("discarded", "completed")
    assert "TooSlowError" in slow.errors[0].error
    assert "await trio.sleep(job.args.n)" in slow.errors[0].traceback


async def test_the_timeout_counts_from_the_real_start(make_app):
    app = make_app(queues={"default": trioqueue.Queue(1)})
    args = kind(timeout=1, max_attempts=1)

    @app.handler(args)
    async def work(job):
        await trio.sleep(job.args.n / 1000)

    async with app.running(signals=False):
        jobs = await finish_all(app, await app.insert_many([args(0)] * 300 + [args(400)] * 4))
    assert {job.state for job in jobs} == {"completed"}


async def test_snoozing_uses_no_attempt(app):
    args, calls = kind(max_attempts=1), []

    @app.handler(args)
    async def work(job):
        calls.append(job.attempt)
        if len(calls) <= 3:
            raise trioqueue.Snooze(0.01)

    async with app.running(signals=False):
        job = await finish(app, args())
    assert (job.state, job.attempt, job.errors, calls) == ("completed", 1, [], [1, 1, 1, 1])


@pytest.mark.parametrize(
    ("signal", "state"),
    [(trioqueue.Snooze(3600), "scheduled"), (trioqueue.CancelJob("no use"), "cancelled")],
)
async def test_a_signal_counts_from_inside_nested_nurseries(app, signal, state):
    @app.handler(Work)
    async def work(job):
        async with trio.open_nursery(), trio.open_nursery():
            raise signal

    async with app.running(signals=False):
        job = await reaches(app, (await app.insert(Work())).id, state)
    assert ["no use" in error.error for error in job.errors] == [True] * (state == "cancelled")


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def _nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (ValueError("a\0b \ud800"), r"a\x00b \ud800"),
        (SystemExit(3), "SystemExit: 3"),
        (KeyboardInterrupt(), "KeyboardInterrupt"),
        (GeneratorExit(), "GeneratorExit"),
        (StopAsyncIteration(), "StopAsyncIteration"),
        (ExceptionGroup("two", [ValueError(), trioqueue.Snooze(1)]), "ExceptionGroup: two"),
        (Unprintable(), "Unprintable"),
        (ValueError("x" * 10**6), "[...]"),
        (object(), "the result cannot be stored"),
        ({"a": float("nan")}, "the result['a'] is NaN"),
        ("a\0", "NUL"),
        ("\ud800", "surrogate"),
        ("x" * 2000, "over the limit of 1,000"),
        (_nested(101), "100 levels"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) and value.isprintable() else "bad",
)
async def test_one_bad_error_or_result_harms_no_other_job(make_app, bad, message, monkeypatch):
    # xdist cannot carry a captured log that holds a lone surrogate.
    monkeypatch.setattr(logging.getLogger("trioqueue"), "disabled", True)
    app = make_app(max_attempts=1, max_payload_bytes=1000)

    @app.handler(Work)
    async def work(job):
        if job.args.n == 50 and isinstance(bad, BaseException):
            raise bad
        return bad if job.args.n == 50 else job.args.n

    async with app.running(signals=False):
        jobs = await finish_all(app, await app.insert_many(map(Work, range(100))))
    failed = jobs.pop(50)
    assert failed.state == ("discarded" if isinstance(bad, BaseException) else "completed")
    assert message in failed.errors[0].error
    assert len(failed.errors[0].traceback) < 20_000
    assert [job.result for job in jobs] == [n for n in range(100) if n != 50]


async def test_stored_errors_are_bounded(app):
    args = kind(max_attempts=40, retry=at_once)

    @app.handler(args)
    async def work(job):
        raise ValueError

    async with app.running(signals=False):
        job = await finish(app, args())
    assert [error.attempt for error in job.errors] == [1, *range(17, 41)]


async def test_args_that_no_longer_fit_fail_the_attempt_by_name(make_app):
    @trioqueue.job("work", max_attempts=2, retry=at_once)
    @attrs.frozen
    class Changed:
        n: str

    app, calls = make_app(), []

    @app.handler(Changed)
    async def work(job):
        calls.append(job)

    async with make_app().connect() as producer, app.running(signals=False):
        job = await finish(producer, Work(1), max_attempts=2)
    assert (job.state, len(job.errors), calls) == ("discarded", 2, [])
    assert "Changed.n" in job.errors[0].error


async def test_fields_may_come_and_go_and_kinds_be_renamed(make_app):
    @trioqueue.job("renamed", aliases=["work"])
    @attrs.frozen
    class Renamed:
        added: str = "default"

    app = make_app()

    @app.handler(Renamed)
    async def work(job):
        return job.args.added

    async with make_app().connect() as producer, app.running(signals=False):
        assert (await finish(producer, Work(1))).result == "default"


async def test_each_job_starts_with_clean_context_variables(make_app):
    app = make_app(queues={"default": trioqueue.Queue(1)})
    variable = contextvars.ContextVar("variable", default="clean")
    variable.set("the program's")

    @app.handler(Work)
    async def work(job):
        found = variable.get()
        variable.set("a neighbour's")
        return found

    async with app.running(signals=False):
        jobs = await finish_all(app, await app.insert_many([Work()] * 20))
    assert {job.result for job in jobs} == {"clean"}


@pytest.fixture
def ledger(database_url, schema):
    sql(database_url, f"create schema {schema}; create table {schema}.ledger (n integer)")
    return f"{schema}.ledger"


@pytest.mark.parametrize("afterwards", [None, ValueError("late"), trioqueue.Snooze(0)])
@pytest.mark.parametrize("isolation", ["read committed", "repeatable read", "serializable"])
async def test_a_committed_complete_stands_whatever_follows(
    app, database_url, ledger, afterwards, isolation
):
    @app.handler(Work)
    async def work(job):
        async with app.transaction() as conn:
            await conn.execute(f"set transaction isolation level {isolation}")
            await conn.execute(f"insert into {ledger} values (1)")
            await job.step("in between", int)
            await job.complete(conn, "done")
        if afterwards:
            raise afterwards

    async with app.connect():
        async with app.running(signals=False):
            id = (await finish(app, Work())).id
        job = await app.jobs.get(id)
    assert (job.state, job.result, job.errors) == ("completed", "done", [])
    assert sql(database_url, f"select * from {ledger}") == [(1,)]


async def test_a_rolled_back_complete_fails_the_attempt(make_app, database_url, ledger):
    app = make_app(retry=at_once)

    @app.handler(Work)
    async def work(job):
        async with app.transaction() as conn:
            await conn.execute(f"insert into {ledger} values ({job.attempt})")
            await job.complete(conn)
            if job.attempt == 1:
                raise psycopg.Rollback

    async with app.running(signals=False):
        job = await finish(app, Work())
    assert (job.state, job.attempt) == ("completed", 2)
    assert "did not commit" in job.errors[0].error
    assert sql(database_url, f"select * from {ledger}") == [(2,)]


async def test_complete_raises_once_the_job_is_gone(app):
    raised, deleted, started = [], trio.Event(), trio.Event()

    @app.handler(Work)
    async def work(job):
        started.set()
        with trio.move_on_after(30, shield=True):
            await deleted.wait()
            with pytest.raises(trioqueue.JobNotOwned) as error:
                async with app.transaction() as conn:
                    await job.complete(conn)
            raised.append(error)

    async with app.running(signals=False):
        id = (await app.insert(Work())).id
        await started.wait()
        await app.jobs.delete(id)
        deleted.set()
    assert len(raised) == 1


async def test_an_open_transaction_on_one_job_holds_up_no_other_result(app, schema):
    proceed, started = trio.Event(), []

    @app.handler(Work)
    async def work(job):
        started.append(job)
        await proceed.wait()

    async with app.running(signals=False):
        locked, *others = await app.insert_many([Work()] * 50)
        await until(lambda: len(started) == 50)
        async with app.transaction() as conn:
            await conn.execute(f"select from {schema}.job where id = {locked.id} for update")
            proceed.set()
            await finish_all(app, others)
            assert (await app.jobs.get(locked.id)).state == "running"
        assert (await app.jobs.wait(locked.id, 30)).state == "completed"
    assert len(started) == 50


async def test_an_interrupted_job_is_available_at_once_with_its_attempt_given_back(make_app):
    app, started = make_app(shutdown_timeout=0.05), trio.Event()

    @app.handler(Work)
    async def work(job):
        started.set()
        await trio.sleep_forever()

    async with app.connect():
        id = (await app.insert(Work(), max_attempts=1)).id
        async with app.running(signals=False):
            await started.wait()
        job = await app.jobs.get(id)
    assert app.shutdown.result is trioqueue.ShutdownResult.TIMEOUT
    assert (job.state, job.attempt, job.interruptions, job.errors) == ("available", 0, 1, [])


class ApiError(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


@pytest.mark.parametrize("make_error", [ApiError, lambda: SyntaxError("bad", ("f", 1, 2, b"x"))])
async def test_an_error_that_cannot_be_shown_fails_only_its_attempt(make_app, make_error):
    def fail(*_):
        raise make_error()

    hooks = [trioqueue.plugin(on_event=fail, job_finalize=fail)]
    app = make_app(retry=fail, hooks=hooks)
    app.handler(Work)(lambda job: job.args.n or fail())
    async with app.running(signals=False):
        failing = await app.insert(Work(0))
        [error] = (await reaches(app, failing.id, "retryable")).errors
        assert (await finish(app, Work(1))).state == "completed"
    assert type(make_error()).__name__ in error.error
    assert "in fail" in error.traceback
    assert app.shutdown.result is trioqueue.ShutdownResult.SUCCESS


@pytest.mark.filterwarnings("ignore::ResourceWarning")
async def test_a_cancel_scope_that_a_handler_leaves_open_reaches_no_other_job(make_app, caplog):
    app, scopes = make_app(queues={"default": trioqueue.Queue(1)}), []

    async def pages():
        with trio.CancelScope() as scope:
            scopes.append(scope)
            yield

    @app.handler(Work)
    async def work(job):
        if job.args.n:
            scopes[0].cancel()
            await trio.lowlevel.checkpoint()
        else:
            async for _ in pages():
                break

    async with app.running(signals=False):
        jobs = await finish_all(app, await app.insert_many([Work(0), Work(1)], max_attempts=1))
    assert [job.state for job in jobs] == ["completed", "completed"]
    assert "left a cancel scope open" in caplog.text
    assert app.shutdown.result is trioqueue.ShutdownResult.SUCCESS


async def test_a_validator_that_refuses_stored_args_does_not_quote_them(app, caplog):
    @trioqueue.job("login")
    @attrs.frozen
    class Login:
        token: str = attrs.field(validator=attrs.validators.matches_re("v2_.*"))

    app.handler(Login)(lambda job: None)
    async with app.running(signals=False):
        stored = trioqueue.untyped("login")(token="hunter2")
        [error] = (await finish(app, stored, max_attempts=1)).errors
    assert "checking token raised ValueError" in error.error
    assert "hunter2" not in error.traceback + caplog.text
