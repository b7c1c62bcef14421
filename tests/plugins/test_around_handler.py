import asyncio
import os
import threading
from contextlib import asynccontextmanager, contextmanager, suppress

import pytest
import trio

import trioqueue
from support.apps import Work, finish, kind
from support.in_child import in_child
from trioqueue import PluginError, testing


class Noting(trioqueue.Plugin):
    def __init__(self, name, notes):
        self.name, self.notes = name, notes

    def work_begin(self, job):
        self.notes.append("work_begin")

    @contextmanager
    def around_handler(self, job):
        self.notes.append((self.name, threading.get_ident()))
        yield
        self.notes.append((f"/{self.name}", threading.get_ident()))

    def work_end(self, job, error):
        self.notes.append("work_end")


async def on_trio(job):
    await trio.sleep(job.args.n)
    return threading.get_ident()


async def on_asyncio(job):
    await asyncio.sleep(job.args.n)
    return threading.get_ident()


def in_a_thread(job):
    while job.args.n:
        job.check_cancelled()
        threading.Event().wait(0.005)
    return threading.get_ident()


every_runner = pytest.mark.parametrize(
    ("handler", "runner"), [(on_trio, None), (on_asyncio, "asyncio"), (in_a_thread, None)]
)


@every_runner
async def test_it_runs_where_the_handler_does_inside_all_else(make_app, handler, runner):
    notes = []
    app, Args = make_app(plugins=[Noting("a", notes)]), kind(plugins=[Noting("b", notes)])
    app.handler(Args, runner=runner)(handler)
    async with app.running():
        thread = (await finish(app, Args())).result
    inside = [(name, thread) for name in ("a", "b", "/b", "/a")]
    assert notes == ["work_begin"] * 2 + inside + ["work_end"] * 2


@every_runner
async def test_it_cannot_complete_a_job_by_swallowing_its_cancellation(handler, runner):
    app = trioqueue.App(
        plugins=[trioqueue.plugin(around_handler=lambda _: suppress(BaseException))]
    )
    Args = kind(timeout=0.05)
    app.handler(Args, runner=runner)(handler)
    outcome = await testing.perform(app, Args(60))
    assert (outcome.state, type(outcome.error)) == ("retryable", trio.TooSlowError)


@contextmanager
def setting_the_zone(job):
    os.environ["ZONE"] = f"of job {job.id}"
    with suppress(BaseException):
        yield


async def test_in_a_child_process_it_runs_there_by_the_same_rules(make_app):
    def work(job):
        if job.args.n == 1:
            raise KeyError
        return os.environ["ZONE"] if job.args.n == 0 else in_a_thread(job)

    app = make_app(plugins=[trioqueue.plugin(around_handler=setting_the_zone)])
    in_child(app, Args := kind(timeout=0.5, max_attempts=1), work)
    async with app.running():
        read, suppressed, slow = [await finish(app, Args(n)) for n in range(3)]
    assert (read.result, "ZONE" in os.environ) == (f"of job {read.id}", False)
    assert (suppressed.state, slow.state) == ("completed", "discarded")


@contextmanager
def skipping(job):
    raise trioqueue.Skip
    yield


@contextmanager
def never_yielding(job):
    return
    yield


@pytest.mark.parametrize(
    ("around", "state", "error"),
    [
        (lambda job: suppress(KeyError), "retryable", "division by zero"),
        (lambda job: suppress(ZeroDivisionError), "completed", "None"),
        (skipping, "completed", "None"),
        (never_yielding, "retryable", "ended without yielding"),
        (lambda job: None, "retryable", "returned no context manager"),
    ],
)
async def test_it_follows_the_rules_of_middleware(around, state, error):
    app = trioqueue.App(middleware=[trioqueue.plugin(around_handler=around)])
    app.handler(Work)(lambda job: 1 / 0)
    outcome = await testing.perform(app, Work())
    assert outcome.state == state
    assert error in str(outcome.error)


def bare(job):
    yield


@asynccontextmanager
async def awaiting(job):
    yield


@pytest.mark.parametrize("around", [bare, awaiting])
def test_a_wrong_form_is_refused_when_the_app_is_built(around):
    with pytest.raises(PluginError, match=r"@contextlib\.contextmanager"):
        trioqueue.App(plugins=[trioqueue.plugin(around_handler=around)])
