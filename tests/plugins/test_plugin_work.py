"""Hooks and middleware round an attempt."""

import contextvars
import threading
from contextlib import asynccontextmanager, suppress

import pytest
import trio

import trioqueue
from support.apps import PATIENCE, at_once, finish, kind, reaches, until
from support.plugins import Tracing, handle
from trioqueue import SUCCESS, plugin

variable = contextvars.ContextVar("variable", default="unset")


async def work_one(make_app, plugins, handler=None, *, runner=None, **options):
    app, Kind = make_app(plugins=plugins), kind(**{"max_attempts": 1, **options})
    handle(app, Kind, handler, runner=runner)
    async with app.running(signals=False):
        return await finish(app, Kind())


async def hang(job, error=None):
    await trio.sleep_forever()


async def fail(job):
    raise ValueError("from the handler")


def raising(error):
    def hook(*_):
        raise error

    return hook


def middleware(function):
    return plugin(work=asynccontextmanager(function))


@middleware
async def suppressing(job):
    with suppress(BaseException):
        yield


@middleware
async def with_a_task(job):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.sleep_forever)
        yield
        nursery.cancel_scope.cancel()


async def test_the_order_is_plugins_then_hooks_and_middleware_then_the_kinds_own(make_app):
    calls = []
    a, h, m, k = (Tracing(name, calls) for name in "ahmk")
    app, Kind = make_app(middleware=[m], hooks=[h], plugins=[a, a]), kind(plugins=[k])
    handle(app, Kind, lambda job: calls.append("handler"))
    async with app.running(signals=False):
        await finish(app, Kind())

    assert " ".join(calls) == (
        "a:insert( a:insert( m:insert( k:insert( "
        "a:insert_begin a:insert_begin h:insert_begin k:insert_begin "
        "a:insert_end a:insert_end h:insert_end k:insert_end "
        "k:insert) m:insert) a:insert) a:insert) "
        "a:work( a:work( m:work( k:work( "
        "a:work_begin a:work_begin h:work_begin k:work_begin handler "
        "a:work_end a:work_end h:work_end k:work_end "
        "k:work) m:work) a:work) a:work) "
        "a:job_finalize a:job_finalize h:job_finalize k:job_finalize"
    )


def read_variable(job):
    return variable.get()


@pytest.mark.parametrize("style", ["trio", "asyncio", "def", "process"])
async def test_a_variable_reaches_the_handler_from_middleware_but_not_from_hooks(make_app, style):
    seen = []

    @middleware
    async def setting(job):
        variable.set("middleware")
        yield
        seen.append(variable.get())

    async def async_hook(*_):
        variable.set("async hook")
        await trio.lowlevel.checkpoint()
        seen.append(variable.get())

    def hook(*_):
        variable.set("hook")

    async def handler(job):
        return variable.get()

    hooks = [plugin(work_begin=function, work_end=function) for function in (hook, async_hook)]
    job = await work_one(
        make_app,
        [setting, *hooks],
        read_variable if style in ("def", "process") else handler,
        runner=None if style == "def" else style,
    )
    assert job.result == "middleware"
    assert seen == ["async hook", "async hook", "middleware"]


async def test_a_middlewares_variable_does_not_reach_the_next_job(make_app):
    seen = []

    @middleware
    async def setting(job):
        seen.append(variable.get())
        variable.set("leaked")
        yield

    app, Kind = make_app(plugins=[setting], queues={"default": trioqueue.Queue(1)}), kind()
    handle(app, Kind)
    async with app.running(signals=False):
        await app.insert_many([Kind()] * 3)
        await until(lambda: len(seen) == 3)
    assert seen == ["unset"] * 3


@pytest.mark.parametrize("runner", [None, "process"])
async def test_replaced_args_reach_the_handler_and_are_not_stored(make_app, runner):
    def replace(job):
        assert job.args.n == 0
        job.encoded_args = b'{"n": 7}'

    job = await work_one(
        make_app, [plugin(work_begin=replace)], lambda job: job.args.n, runner=runner
    )
    assert (job.result, job.args) == (7, {"n": 0})


async def test_args_that_do_not_decode_fail_the_attempt_before_the_handler(make_app):
    errors = []
    spoiling = plugin(
        work_begin=lambda job: setattr(job, "encoded_args", b'{"n": "seven"}'),
        work_end=lambda job, error: errors.append(error),
    )
    job = await work_one(make_app, [spoiling], lambda job: "ran")
    assert (job.state, job.result) == ("discarded", None)
    assert isinstance(errors[0], trioqueue.InvalidJob)


@pytest.mark.parametrize(
    ("verdict", "state"),
    [(SUCCESS, "completed"), (None, "discarded"), (trioqueue.CancelJob("no"), "cancelled")],
)
async def test_work_end_keeps_replaces_or_clears_the_outcome(make_app, verdict, state):
    async def judge(job, error):
        await trio.lowlevel.checkpoint()
        return verdict

    assert (await work_one(make_app, [plugin(work_end=judge)], fail)).state == state


async def test_an_exception_that_is_false_still_fails_the_attempt(make_app):
    class Empty(Exception):
        def __len__(self):
            return 0

    @middleware
    async def cancelling(job):
        with trio.move_on_after(0):
            yield

    job = await work_one(make_app, [cancelling, plugin(work_end=lambda j, e: Empty())], hang)
    assert job.state == "discarded"


@pytest.mark.parametrize("error", [SystemExit(3), KeyboardInterrupt(), StopIteration()], ids=repr)
@pytest.mark.parametrize("point", ["work", "work_begin", "work_end"])
async def test_no_exception_from_a_plugin_stops_the_runtime(make_app, point, error):
    job = await work_one(make_app, [plugin(**{point: raising(error)})])
    assert job.state == "discarded"
    assert type(error).__name__ in job.errors[0].traceback


async def test_skip_completes_the_job_even_from_inside_a_group(make_app):
    @middleware
    async def skipping(job):
        async with trio.open_nursery():
            raise trioqueue.Skip
        yield

    calls = []
    job = await work_one(make_app, [skipping, Tracing("inner", calls)], fail)
    assert job.state == "completed"
    assert [call for call in calls if "work" in call] == []


async def test_plugins_see_a_signal_without_the_group_round_it(make_app):
    seen = []

    @middleware
    async def watching(job):
        try:
            yield
        except trioqueue.CancelJob as error:
            seen.append(error)
            raise

    async def handler(job):
        async with trio.open_nursery():
            raise trioqueue.CancelJob("enough")

    hook = plugin(work_end=lambda job, error: seen.append(error))
    job = await work_one(make_app, [watching, with_a_task, hook], handler)
    assert job.state == "cancelled"
    assert [type(error) for error in seen] == [trioqueue.CancelJob] * 2


class Mistaken(trioqueue.Plugin):
    def __init__(self, yields):
        self.yields = yields

    @asynccontextmanager
    async def work(self, job):
        for _ in range(self.yields):
            yield


@pytest.mark.parametrize(
    ("mistaken", "message"),
    [
        (Mistaken(0), "Mistaken.work ended without yielding; yield once, or raise trioqueue.Skip"),
        (Mistaken(2), "Mistaken.work yielded twice"),
        (plugin(work=lambda job: None), "plugin(work=<lambda>) returned no async context manager"),
        (plugin(work_end=lambda job, error: True), "plugin(work_end=<lambda>) returned a bool"),
    ],
)
async def test_a_mistake_that_shows_only_at_work_names_its_plugin(make_app, mistaken, message):
    job = await work_one(make_app, [Tracing("outer", []), mistaken])
    assert job.state == "discarded"
    assert message in job.errors[0].error


@pytest.mark.parametrize("inner", [[], [with_a_task]], ids=["plain", "with a task"])
@pytest.mark.parametrize("style", ["trio", "nursery", "def", "process"])
async def test_plugins_see_a_timeout_as_too_slow_and_can_still_await(make_app, style, inner):
    seen = []

    @middleware
    async def watching(job):
        try:
            yield
        except* trio.TooSlowError:
            await trio.sleep(0.001)
            seen.append("middleware")
            raise

    async def work_end(job, error):
        await trio.sleep(0.001)
        seen.append(type(error))

    async def in_nursery(job):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep_forever)
            await trio.sleep_forever()

    def blocking(job):
        while not threading.Event().wait(0.005):
            job.check_cancelled()

    handler = {"trio": hang, "nursery": in_nursery}.get(style, blocking)
    plugins = [watching, *inner, plugin(work_end=work_end)]
    runner = "process" if style == "process" else None
    job = await work_one(make_app, plugins, handler, runner=runner, timeout=0.05)
    assert seen == [trio.TooSlowError, "middleware"]
    assert "TooSlowError: the job outlived its timeout of 0.05 s" in job.errors[0].error


async def test_a_slot_serves_on_and_times_out_again_after_a_timeout_was_cleared(make_app):
    app = make_app(plugins=[suppressing], queues={"default": trioqueue.Queue(1)})
    Kind = kind(timeout=0.05)
    handle(app, Kind, hang)
    async with app.running(signals=False):
        assert [(await finish(app, Kind())).state for _ in range(3)] == ["completed"] * 3


async def test_a_handler_that_returns_late_completes_and_its_hooks_can_await(make_app):
    async def stubborn(job):
        with suppress(trio.Cancelled):
            await trio.sleep_forever()
        return "late"

    async def work_end(job, error):
        await trio.sleep(0.001)

    hook = plugin(work_end=work_end)
    assert (await work_one(make_app, [hook], stubborn, timeout=0.05)).result == "late"


@pytest.mark.parametrize("point", ["work_begin", "work_end"])
@pytest.mark.parametrize("handler", [None, hang])
async def test_the_timeout_also_ends_a_hook_that_hangs(make_app, point, handler):
    hook = plugin(**{point: hang})
    job = await work_one(make_app, [suppressing, hook], handler, timeout=0.05)
    assert "TooSlowError" in job.errors[0].error


@pytest.mark.parametrize("scope", [trio.move_on_after, trio.fail_after])
async def test_a_middlewares_own_scope_fails_the_attempt_as_too_slow(make_app, scope):
    seen = []

    @middleware
    async def limiting(job):
        with scope(0.01):
            yield

    async def work_end(job, error):
        await trio.lowlevel.checkpoint()
        seen.append(type(error))

    job = await work_one(make_app, [limiting, plugin(work_end=work_end)], hang)
    assert seen == [trio.TooSlowError]
    assert "TooSlowError" in job.errors[0].error


async def test_plugins_see_a_cancelled_job_as_cancel_job(make_app):
    seen, started = [], trio.Event()
    app, Kind = make_app(plugins=[plugin(work_end=lambda job, error: seen.append(error))]), kind()

    @app.handler(Kind)
    async def handler(job):
        started.set()
        await trio.sleep_forever()

    async with app.running(signals=False):
        job = await app.insert(Kind())
        await started.wait()
        await app.jobs.cancel(job.id)
        await reaches(app, job.id, "cancelled")
    assert [type(error) for error in seen] == [trioqueue.CancelJob]


@pytest.mark.parametrize("where", ["handler", "handler that raises", "skipping middleware"])
@pytest.mark.parametrize("inner", [[], [with_a_task]], ids=["plain", "with a task"])
async def test_no_plugin_makes_a_success_of_an_interruption(make_app, where, inner):
    started, ends = trio.Event(), []

    async def wait(job):
        started.set()
        try:
            await trio.sleep_forever()
        finally:
            if where == "handler that raises":
                raise ValueError

    @middleware
    async def skipping(job):
        if where == "skipping middleware":
            with suppress(BaseException):
                await wait(job)
            raise trioqueue.Skip
        yield

    clearing = plugin(work_end=lambda job, error: ends.append(error) or SUCCESS)
    app = make_app(plugins=[skipping, suppressing, *inner, clearing], shutdown_timeout=0.01)
    Kind = kind()
    handle(app, Kind, wait)
    async with app.running(signals=False):
        inserted = await app.insert(Kind())
        await started.wait()
    async with app.connect():
        job = await app.jobs.get(inserted.id)
    assert (job.state, job.interruptions, job.errors, ends) == ("available", 1, [], [])


async def test_job_finalize_runs_once_after_the_final_state_is_stored(make_app):
    seen = []

    async def finalize(job, state):
        seen.append((job.attempt, state, (await job.app.jobs.get(job.id)).state))

    await work_one(make_app, [plugin(job_finalize=finalize)], fail, max_attempts=3, retry=at_once)
    assert seen == [(3, "discarded", "discarded")]


async def test_job_finalize_hears_of_a_job_that_is_cancelled_while_it_waits(make_app):
    seen = []
    app = make_app(plugins=[plugin(job_finalize=lambda job, state: seen.append((job.id, state)))])
    async with app.connect():
        job = await app.insert(kind()())
        await app.jobs.cancel(job.id)
    assert seen == [(job.id, "cancelled")]


async def test_a_slow_job_finalize_holds_up_no_other_jobs(make_app):
    waiting, all_there = [], trio.Event()

    async def finalize(job, state):
        waiting.append(job.id)
        if len(waiting) == 20:
            all_there.set()
        await all_there.wait()

    app, Kind = make_app(plugins=[plugin(job_finalize=finalize)]), kind()
    handle(app, Kind)
    async with app.running(signals=False):
        await app.insert_many([Kind()] * 20)
        with trio.fail_after(PATIENCE):
            await all_there.wait()
    assert app.shutdown.result is trioqueue.ShutdownResult.SUCCESS


@pytest.mark.parametrize("error", [ValueError(), SystemExit(), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize("point", ["job_finalize", "on_event", "on_metric"])
async def test_an_observers_error_is_logged_and_changes_nothing(make_app, caplog, point, error):
    app, Kind = make_app(plugins=[plugin(**{point: raising(error)})]), kind()
    handle(app, Kind)
    async with app.running(signals=False):
        assert [(await finish(app, Kind())).state for _ in range(2)] == ["completed"] * 2
    assert app.shutdown.result is trioqueue.ShutdownResult.SUCCESS
    assert any(point in r.message and r.exc_info[1] is error for r in caplog.records)


async def test_events_and_metrics_describe_the_work(make_app):
    events, metrics = [], []
    observer = plugin(on_event=events.append, on_metric=metrics.append)
    await work_one(make_app, [observer], fail, max_attempts=2, retry=at_once)

    assert [event.type for event in events] == ["started", "failed", "started", "discarded"]
    assert isinstance(events[-1].error, ValueError)
    assert sum(metric.value for metric in metrics if metric.name == "fetch.count") == 2
    assert {m.queue for m in metrics if m.name == "fetch.duration" and m.value > 0} == {"default"}


async def test_lifespans_surround_the_run_and_flush_follows_the_resources(make_app):
    calls = []

    def living(name):
        @asynccontextmanager
        async def lifespan(app=None):
            calls.append(f"{name}(")
            yield
            calls.append(f"{name})")

        return lifespan

    def lasting(name):
        return plugin(lifespan=living(name), flush=lambda: calls.append(f"{name}:flush"))

    app, shared = make_app(plugins=[lasting("app")]), lasting("kinds")
    app.resource(living("resource"))
    for name in "ab":
        handle(app, kind(name, plugins=[shared]))
    async with app.running(signals=False):
        calls.append("run")
    assert " ".join(calls) == (
        "app( kinds( resource( run resource) app:flush kinds:flush kinds) app)"
    )
