"""`AsyncioBridge`: trio code awaits asyncio code."""

import asyncio
import contextlib
import sys

import pytest

import trioqueue
from support.apps import Work, finish, kind
from trioqueue.integrations.trio_asyncio import AsyncioBridge


async def test_a_trio_handler_uses_a_client_on_a_loop_that_ends_with_the_run(app):
    bridge, closed = AsyncioBridge(app), []

    @contextlib.asynccontextmanager
    async def open_client():
        async with asyncio.timeout(None):  # which one task must enter and leave
            yield asyncio.get_running_loop()
        closed.append(True)

    client = bridge.resource(open_client)

    async def divide(*, by):
        assert asyncio.get_running_loop() is client.value
        return 2 // by

    @app.handler(Work)
    async def work(job):
        return await bridge.call(divide, by=job.args.n)

    for run in 1, 2:
        async with app.running(signals=False):
            loop = client.value
            assert (await finish(app, Work(1))).result == 2
            failed = await finish(app, Work(0), max_attempts=1)
            assert failed.errors[0].error.startswith("ZeroDivisionError")
        assert (len(closed), loop.is_closed()) == (run, True)


async def test_a_timeout_cancels_the_call_and_waits_for_it(app):
    bridge, cleaned_up = AsyncioBridge(app), []
    Slow = kind("slow", timeout=0.2, max_attempts=1)

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            cleaned_up.append(True)

    @app.handler(Slow)
    async def slow(job):
        await bridge.call(hang)

    async with app.running(signals=False):
        assert (await finish(app, Slow())).errors[0].error.startswith("trio.TooSlowError")
        assert cleaned_up


async def test_a_call_is_a_whole_asyncio_task_on_the_bridge_of_a_router(app):
    router = trioqueue.Router()
    bridge = AsyncioBridge(router)
    app.include(router)

    async def use_asyncio():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.Event().wait()
        async with asyncio.TaskGroup() as group:
            child = group.create_task(asyncio.create_subprocess_exec(sys.executable, "-Sc", ""))
        assert asyncio.current_task() not in (None, child)
        return await child.result().wait(), trioqueue.current_job().args.n

    @router.handler(Work)
    async def work(job):
        return await bridge.call(use_asyncio)

    async with app.running(signals=False):
        assert (await finish(app, Work(7), max_attempts=1)).result == [0, 7]


async def test_a_call_outside_a_run_is_refused(app):
    with pytest.raises(trioqueue.UsageError, match=r"asyncio_bridge is not open.*app\.running"):
        await AsyncioBridge(app).call(asyncio.sleep, 0)
