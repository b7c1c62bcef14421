"""The three ways to run a `Lifecycle`: `running`, `serve` and `run_blocking`."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import NoReturn

import trio

from trioqueue.bridge.loops import Loop, current_loop, is_on_a_loop
from trioqueue.bridge.trio_thread import TrioThread
from trioqueue.model.current import using_app
from trioqueue.model.errors import TrioqueueError, UsageError
from trioqueue.runtime.lifecycle import Lifecycle
from trioqueue.runtime.plan import Plan
from trioqueue.runtime.shutdown import Progress, Shutdown, ShutdownResult
from trioqueue.runtime.signals import handle_signals, own_signals

# How long an asyncio host waits for the trio thread to end, once the result is known.
_THREAD_SECONDS = 0.25


@asynccontextmanager
async def running(plan: Plan, shutdown: Shutdown, *, signals: bool) -> AsyncIterator[None]:
    """Run the plan around a block. Leaving the block counts as `drained()`."""
    with _exclusive_run(plan, shutdown, signals) as progress:
        lifecycle = Lifecycle(plan, progress, ends_process=signals)
        must_exit = True
        async with _hosted(lifecycle, plan, progress):
            # After a signal during start-up the block is skipped: its resources never opened.
            if progress.has_started or progress.signalled_at is None:
                is_on_trio = signals or current_loop() is Loop.TRIO
                with using_app(plan.app), lifecycle.block if is_on_trio else ExitStack():
                    yield
                unaware = not (progress.cooperative or progress.program_done.is_set())
                must_exit = signals and (
                    lifecycle.block.cancel_called or (unaware and progress.signalled_at is not None)
                )
        if must_exit:
            assert progress.result is not None
            raise SystemExit(progress.result.code)


async def serve(plan: Plan, shutdown: Shutdown, *, signals: bool) -> ShutdownResult:
    """Run the plan until a shutdown has begun and ended."""
    with _exclusive_run(plan, shutdown, signals) as progress:
        progress.program_done.set()  # there is no code of the program's own to wait for
        async with _hosted(Lifecycle(plan, progress, ends_process=False), plan, progress):
            return await progress.wait_for_result()


def run_blocking(plan: Plan, shutdown: Shutdown) -> NoReturn:
    """Serve, then exit the process with the result's code."""
    if is_on_a_loop():
        raise UsageError(
            "run_blocking() cannot be called inside an event loop; use `await app.serve()` here"
        )
    try:
        result = trio.run(partial(serve, plan, shutdown, signals=True))
    except TrioqueueError as error:
        sys.exit(f"trioqueue: {error}")
    sys.exit(result.code)


@contextmanager
def _exclusive_run(plan: Plan, shutdown: Shutdown, signals: bool) -> Iterator[Progress]:
    """Marks the app as running, and with `signals` takes over the process's stop signals."""
    if signals and current_loop() is not Loop.TRIO:
        raise UsageError(
            "under asyncio the host handles the signals; pass signals=False, or use trio.run"
        )
    with ExitStack() as stack:
        if signals:
            stack.enter_context(own_signals())
        progress = stack.enter_context(shutdown._one_run())
        if signals:
            stack.enter_context(handle_signals(plan.settings, progress))
        yield progress


@asynccontextmanager
async def _hosted(lifecycle: Lifecycle, plan: Plan, progress: Progress) -> AsyncIterator[None]:
    """Enter once the start has ended; leave once the shutdown has."""
    host: AbstractAsyncContextManager[None]
    if current_loop() is Loop.TRIO:
        host = _in_nursery(lifecycle)
    else:
        plan.asyncio_loop.host = asyncio.get_running_loop()
        host = _in_thread(lifecycle, plan, progress)
    async with host:
        try:
            await progress.start_ended.wait()
            if lifecycle.error is None:
                yield
                progress.release()
                await progress.finished.wait()
        except BaseException:
            progress.program_done.set()
            progress.hurry()
            raise
        progress.release()
    if lifecycle.error is not None:
        raise lifecycle.error


@asynccontextmanager
async def _in_nursery(lifecycle: Lifecycle) -> AsyncIterator[None]:
    escaping: BaseException | None = None
    with trio.CancelScope() as scope:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lifecycle.run)
            try:
                yield
            except BaseException as error:  # raised again below, where no nursery can wrap it
                escaping = error
            scope.shield = True  # while the lifecycle, which has its own deadline, ends
    if escaping is not None:
        raise escaping


@asynccontextmanager
async def _in_thread(lifecycle: Lifecycle, plan: Plan, progress: Progress) -> AsyncIterator[None]:
    thread = TrioThread(lifecycle.run, "trioqueue")
    try:
        yield
    finally:
        # Bounded here too, since a handler may have blocked that thread's loop.
        await progress.finished.wait(plan.settings.flush_grace + _THREAD_SECONDS)
        await thread.ended.wait(_THREAD_SECONDS)
    if thread.error is not None:
        raise thread.error
