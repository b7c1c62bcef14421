"""What the log says of attempts."""

import asyncio
import logging
import re
import time
from contextlib import asynccontextmanager, nullcontext

import pytest
import trio

import trioqueue
from support.apps import PATIENCE, Work, finish, kind, reaches


async def test_a_failure_names_its_queue_and_key_on_one_line(app, caplog):
    Args = kind(queue="mail", max_attempts=1)
    app.handler(Args)(lambda job: 1 / 0)
    async with app.running():
        job = await finish(app, Args(), key="a\n\x1b[2J")
    assert caplog.messages == [
        rf"job {job.id} (work) failed on attempt 1 of 1 in queue mail with key 'a\n\x1b[2J'; "
        "it is discarded"
    ]


@pytest.mark.parametrize("level", [logging.DEBUG, logging.INFO])
async def test_attempts_that_do_not_fail_are_logged_at_debug(app, caplog, level):
    @app.handler(Work)
    async def work(job):
        if job.args.n:
            raise trioqueue.Snooze(600)

    caplog.set_level(level, "trioqueue")
    async with app.running():
        await finish(app, Work(0), key=7)
        await reaches(app, (await app.insert(Work(1))).id, "scheduled")
    logged = [re.sub(r"\d\.\d+ s", "T", line) for line in caplog.messages if line.startswith("job")]
    expected = [
        "job 1 (work) completed on attempt 1 in queue default with key '7', after T",
        "job 2 (work) was snoozed on attempt 1 in queue default, after T",
    ]
    assert logged == (expected if level == logging.DEBUG else [])


async def on_trio(job):
    await trio.sleep(job.args.n)
    raise KeyError


async def on_asyncio(job):
    await asyncio.sleep(job.args.n)
    raise KeyError


def in_a_thread(job):
    while job.args.n:
        time.sleep(0.005)
        job.check_cancelled()
    raise KeyError


@asynccontextmanager
async def middleware(job):
    yield


@pytest.mark.parametrize(
    ("handler", "runner"), [(on_trio, None), (on_asyncio, "asyncio"), (in_a_thread, None)]
)
async def test_tracebacks_begin_at_the_users_code(app, caplog, handler, runner):
    plugin = trioqueue.plugin(work=middleware, around_handler=lambda job: nullcontext())
    jobs = []
    for name, plugins in {"bare": [], "wrapped": [plugin]}.items():
        for failure, n, timeout in [("raises", 0, PATIENCE), ("hangs", PATIENCE, 0.3)]:
            Args = kind(f"{name}_{failure}", plugins=plugins, max_attempts=1, timeout=timeout)
            app.handler(Args, runner=runner)(handler)
            jobs.append(Args(n))
    async with app.running():
        stored = [(await finish(app, args)).errors[0].traceback for args in jobs]
    for text in [*stored, *map(logging.Formatter().format, caplog.records)]:
        assert re.findall(r"Traceback .*\n  File .*, in (.*)", text) == [handler.__name__]
