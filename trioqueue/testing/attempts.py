"""One attempt, through the real executor, runners and plugins, with no database."""

import asyncio
import math
import queue
from collections.abc import Callable, Iterable, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any, Unpack, cast

import attrs
import trio

from trioqueue.app import App
from trioqueue.app.topics import Topic
from trioqueue.bridge.asyncio_loop import AsyncioLoop
from trioqueue.bridge.loops import Loop, current_loop
from trioqueue.bridge.threads import Threads
from trioqueue.bridge.trio_thread import TrioThread
from trioqueue.engine.client import Client
from trioqueue.engine.context import RunContext
from trioqueue.engine.execute.buffer import QueueBuffer
from trioqueue.engine.execute.executor import Executor
from trioqueue.engine.execute.runners import make_runners
from trioqueue.engine.execute.slot import CancelReason
from trioqueue.model.attempt import Attempt
from trioqueue.model.codec import from_json
from trioqueue.model.current import using_app
from trioqueue.model.errors import InvalidJob, UsageError, sole_leaf
from trioqueue.model.job import Job
from trioqueue.model.job_args import JobArgs
from trioqueue.model.kinds import kind_of
from trioqueue.model.messages import PublishOptions, as_insert_options, delivery_queue
from trioqueue.model.options import InsertOptions
from trioqueue.model.outcomes import AttemptOutcome, NoResult
from trioqueue.model.records import JobRecord
from trioqueue.model.states import State
from trioqueue.model.steps import StoredStep
from trioqueue.store.rows import json_text
from trioqueue.testing.dry_run import DryRun, in_dry_run


@attrs.frozen(kw_only=True)
class Outcome:
    """What would be stored for the attempt."""

    state: State
    #: As plain JSON.
    result: Any = None
    #: For a completed job, why its result could not be stored.
    error: BaseException | None = None
    #: Seconds until the next attempt, after a failure or a snooze.
    delay: float | None = None
    #: By name, as plain JSON: pass them as `steps=` to the next attempt.
    steps: dict[str, Any]
    job: Job[Any] = attrs.field(repr=False)


class _Steps(dict[str, Any]):
    """Steps as plain JSON, which remember what that leaves out for the next attempt."""

    def __init__(self, stored: Mapping[str, StoredStep]) -> None:
        super().__init__({name: from_json(step.result) for name, step in stored.items()})
        self.stored = dict(stored)


async def perform(
    app: App,
    args: JobArgs,
    attempt: int = 1,
    *,
    steps: Mapping[str, object] = {},
    dependencies: Iterable[JobRecord] = (),
    **options: Unpack[InsertOptions],
) -> Outcome:
    """Attempt a job with these args once. A failure is returned in the outcome, not raised."""
    run = _dry_run(app, kind_of(type(args), UsageError).name, steps)
    run.parents = list(dependencies)
    with run.keeping_off_real_databases(), using_app(app):
        return await _attempt(run, await run.insert(args, attempt, options))


async def deliver[T](
    topic: Topic[T],
    subscription: str,
    data: T,
    attempt: int = 1,
    *,
    steps: Mapping[str, object] = {},
    **options: Unpack[PublishOptions],
) -> Outcome:
    """Like `perform`, for one message to one subscriber."""
    run = _dry_run(topic.app, delivery_queue(topic.name, subscription, UsageError), steps)
    message = topic._checked(data, options)
    with run.keeping_off_real_databases(), using_app(run.app):
        claimed = await run.insert(message, attempt, as_insert_options(options), topic._kind)
        return await _attempt(run, claimed)


def _dry_run(app: App, name: str, steps: Mapping[str, object]) -> DryRun:
    if (handler := app._client.registry.handlers.get(name)) is None:
        raise UsageError(
            f"the app has no handler for {name}; import the module that declares it, and include "
            "its router"
        )
    run = DryRun(app, handler.kind)
    run.steps = {step: StoredStep(step, json_text(result)) for step, result in steps.items()}
    if isinstance(steps, _Steps):
        for step, stored in steps.stored.items():
            if step in steps and steps[step] == from_json(stored.result):
                run.steps[step] = stored
    return run


async def _attempt(run: DryRun, attempt: Attempt) -> Outcome:
    # A separate `AsyncioLoop`, so that closing it leaves the loop of a running app alone.
    asyncio_loop = AsyncioLoop()
    asyncio_loop.host = run.app._asyncio_loop.current
    loop = current_loop()
    if loop is Loop.TRIO:
        try:
            return await _execute(run, attempt, asyncio_loop, Threads())
        except BaseExceptionGroup as group:
            raise sole_leaf(group) from None

    # In a blocking test a `def` handler runs on the test's thread, and so in its transaction.
    lent: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    async def execute(task_status: trio.TaskStatus[Outcome]) -> None:
        try:
            threads = Threads(lent.put if loop is Loop.NONE else None)
            task_status.started(await _execute(run, attempt, asyncio_loop, threads))
        finally:
            lent.put(None)

    if loop is Loop.ASYNCIO and asyncio_loop.host is None:
        asyncio_loop.host = asyncio.get_running_loop()
    thread = TrioThread(execute, "trioqueue attempt")
    try:
        if loop is Loop.NONE and (serve := lent.get()) is not None:
            serve()
        await thread.ended.wait()
    finally:
        thread.cancel()
    if thread.error is not None:
        raise thread.error
    return cast(Outcome, thread.start_value)


async def _execute(
    run: DryRun, attempt: Attempt, asyncio_loop: AsyncioLoop, threads: Threads
) -> Outcome:
    # A client of its own, so that no reader of the app's events takes this for a real job.
    client = run.app._new_client(run.registry.settings)
    handler = client.registry.handlers[attempt.kind]
    client.registry.add(attrs.evolve(handler, function=partial(_call_in_dry_run, handler.function)))
    async with aclosing(asyncio_loop):
        ended = await execute_one(client, run, attempt, asyncio_loop, threads)
    client.observers.emit_outcome(ended, ended.state)
    if ended.state.is_final:
        await client.observers.finalize(ended.job, ended.state)
    return _as_stored(run, ended)


async def execute_one(
    client: Client,
    context: RunContext,
    attempt: Attempt,
    asyncio_loop: AsyncioLoop,
    threads: Threads,
) -> AttemptOutcome:
    """On trio, with an executor that lasts for this attempt alone."""
    handler = client.registry.handlers[attempt.kind]
    buffer = QueueBuffer(attempt.claim.queue, 1, on_room=lambda: None)
    send, outcomes = trio.open_memory_channel[AttemptOutcome](1)
    runners = make_runners(client.registry.settings, asyncio_loop, threads)
    # A child would have neither the test's mocks nor what stands in for the database.
    runners["process"] = runners[client.registry.settings.runner if handler.is_async else "thread"]
    executor = Executor(
        buffers=[buffer],
        registry=client.registry,
        runners=runners,
        context=context,
        observer=client.observers,
        record=send.send_nowait,
    )
    async with trio.open_nursery() as nursery:
        await nursery.start(executor.run)
        executor.deliver(buffer, [attempt], ordered=False)
        # The executor times out by the real clock, so a mock clock needs a timeout here. Not for a
        # thread, though: a mock clock would jump to the timeout while the thread works.
        is_mocked = hasattr(trio.lowlevel.current_clock(), "jump") and handler.is_async
        with trio.move_on_after(handler.timeout if is_mocked else math.inf) as timeout:
            ended = await outcomes.receive()
        if timeout.cancelled_caught:
            executor.cancel_running(CancelReason.TIMEOUT)
            ended = await outcomes.receive()
        nursery.cancel_scope.cancel()
    return ended


def _as_stored(run: DryRun, ended: AttemptOutcome) -> Outcome:
    """No commit can be seen, so an error after `job.complete` counts as its rollback."""
    steps = _Steps(run.steps)
    state, job = ended.state, ended.job
    if state is not State.COMPLETED:
        delay = None if state.is_final else ended.delay
        return Outcome(state=state, error=ended.error, delay=delay, steps=steps, job=job)
    result = run.result or ended.result
    if isinstance(result, NoResult):
        return Outcome(state=state, error=InvalidJob(result.error), steps=steps, job=job)
    return Outcome(state=state, result=from_json(result or b"null"), steps=steps, job=job)


def _call_in_dry_run[T](function: Callable[[Job[Any]], T], job: Job[Any]) -> T:
    in_dry_run.set(True)
    return function(job)
