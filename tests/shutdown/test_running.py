"""`running()` and `serve()` without signals, as a host or a test uses them."""

import asyncio
import gc
import signal
import threading
from contextlib import asynccontextmanager, contextmanager, nullcontext

import psutil
import pytest
import trio

import trioqueue
from support.apps import Work, finish
from support.processes import wait_until
from support.serving import fetch, hello
from trioqueue import App, ShutdownResult, UsageError


async def test_one_app_runs_hundreds_of_times_and_leaks_nothing():
    app = App(http=hello, listen_addr="127.0.0.1:0")
    app.task(trio.sleep_forever, daemon=True)
    opened = []
    number = app.resource(lambda: opened.append(None) or nullcontext(len(opened)))

    @app.resource
    @contextmanager
    def blocking():
        yield

    gc.collect()
    descriptors = psutil.Process().num_fds()
    for run in range(1, 301):
        stop = app.shutdown.signal()
        async with app.running(signals=False):
            assert (number.value, app.shutdown.result) == (run, None)
            app.shutdown.begin()
            await stop
        assert app.shutdown.result is ShutdownResult.SUCCESS
    assert psutil.Process().num_fds() <= descriptors


async def test_one_app_works_jobs_in_run_after_run(app, jobs):
    app.handler(Work)(lambda job: job.args.n)
    before = set(threading.enumerate())
    for n in range(30):
        async with app.running(signals=False):
            assert (await finish(app, Work(n))).result == n
        assert app.shutdown.result is ShutdownResult.SUCCESS
    assert jobs("attempt") == [(1,)] * 30
    wait_until(
        lambda: not any("trioqueue" in thread.name for thread in {*threading.enumerate()} - before)
    )


async def test_every_caller_hears_the_signal_and_gets_the_same_result():
    app, results = App(), []

    async def listen():
        await app.shutdown.signal()
        results.append(await app.shutdown.drained())

    async with app.running(signals=False), trio.open_nursery() as nursery:
        nursery.start_soon(listen)
        nursery.start_soon(listen)
        await trio.to_thread.run_sync(app.shutdown.begin)
        await listen()
        await listen()
    assert results == [ShutdownResult.SUCCESS] * 4


async def test_drained_in_a_handler_points_to_begin(app):
    @app.handler(Work)
    async def work(job):
        with pytest.raises(UsageError, match=r"begin\(\)"):
            await app.shutdown.drained()
        app.shutdown.begin()

    async with app.connect():
        inserted = await app.insert(Work())
        assert await app.serve(signals=False) is ShutdownResult.SUCCESS
        assert (await app.jobs.get(inserted.id)).state == "completed"


@pytest.mark.parametrize("ending", ["error", "cancellation"])
async def test_an_abrupt_end_hands_jobs_back_cleans_up_and_propagates(make_app, jobs, ending):
    flushed, started = [], trio.Event()
    app = make_app(
        shutdown_timeout=600, plugins=[trioqueue.plugin(flush=lambda: flushed.append(1))]
    )

    @app.handler(Work)
    async def work(job):
        started.set()
        await trio.sleep_forever()

    with pytest.raises(KeyError) if ending == "error" else trio.CancelScope() as scope:
        async with app.running(signals=False):
            await app.insert(Work())
            await started.wait()
            if ending == "error":
                raise KeyError
            scope.cancel()
            await trio.sleep_forever()
    assert ending == "error" or scope.cancelled_caught
    assert flushed == [1]
    assert jobs("state, attempt, interruptions") == [("available", 0, 1)]


async def test_signal_handlers_have_one_owner_and_are_put_back():
    before = signal.getsignal(signal.SIGTERM)
    async with App().running(signals=False):
        assert signal.getsignal(signal.SIGTERM) is before
        async with App().running():
            assert signal.getsignal(signal.SIGTERM) is not before
            with pytest.raises(UsageError, match="another running app"):
                await App().serve()
    assert signal.getsignal(signal.SIGTERM) is before


async def test_misuse_names_the_remedy():
    app = App()
    with pytest.raises(UsageError, match=r"await app\.serve"):
        app.run_blocking()
    with pytest.raises(UsageError, match="main thread"):
        await trio.to_thread.run_sync(trio.run, app.serve)
    with pytest.raises(UsageError, match="under asyncio"):
        await trio.to_thread.run_sync(asyncio.run, app.serve())
    async with app.running(signals=False):
        with pytest.raises(UsageError, match="already running"):
            await app.serve(signals=False)


def test_an_asyncio_host_runs_everything_and_shares_its_loop(make_app):
    app = make_app(http=hello, listen_addr="127.0.0.1:0")

    @asynccontextmanager
    async def current_loop():
        yield asyncio.get_running_loop()

    loop = app.resource(current_loop, runner="asyncio")

    @app.handler(Work, runner="asyncio")
    async def work(job):
        return asyncio.get_running_loop() is loop.value

    async def main():
        stop = app.shutdown.signal()
        async with app.running(signals=False):
            assert loop.value is asyncio.get_running_loop()
            assert (await finish(app, Work())).result is True
            assert await asyncio.to_thread(fetch, app.http_address[1]) == (200, "hello")
            app.shutdown.begin()
            await stop
            return await app.shutdown.drained()

    assert [asyncio.run(main()) for _ in range(2)] == [ShutdownResult.SUCCESS] * 2


def test_cancelling_an_asyncio_host_hands_jobs_back(make_app, jobs):
    app, started = make_app(shutdown_timeout=600), asyncio.Event()

    @app.handler(Work, runner="asyncio")
    async def work(job):
        started.set()
        await asyncio.sleep(600)

    async def main():
        serving = asyncio.create_task(app.serve(signals=False))
        await asyncio.to_thread(app.sync.insert, Work())
        await started.wait()
        serving.cancel()
        with pytest.raises(asyncio.CancelledError):
            await serving

    asyncio.run(main())
    assert jobs("state, attempt, interruptions") == [("available", 0, 1)]


def test_a_failed_start_reaches_an_asyncio_host():
    app = App(health=True, listen_addr="nowhere")
    with pytest.raises(trioqueue.StartupError, match="nowhere"):
        asyncio.run(app.serve(signals=False))
