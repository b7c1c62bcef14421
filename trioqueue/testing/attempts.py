"""One attempt, through the real executor, runners and plugins, with no database."""

import asyncio
import math
import queue
from collections.abc import Callable, Iterable, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar, Unpack, cast

import attrs
import trio

from trioqueue.app import App
from trioqueue.app.binding import Binding
from trioqueue.app.topics import Topic
from trioqueue.bridge.loops import Loop, current_loop
from trioqueue.bridge.threads import Threads
from trioqueue.bridge.trio_thread import TrioThread
from trioqueue.engine.executor import Executor
from trioqueue.engine.lane import Lane
from trioqueue.engine.slot import Cut
from trioqueue.engine.thread_room import ThreadRoom
from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.codec import from_json
from trioqueue.model.current import using_app
from trioqueue.model.errors import UsageError, sole_leaf
from trioqueue.model.job import Job
from trioqueue.model.kinds import Kind, kind_of
from trioqueue.model.messages import PublishOptions, as_insert_options, delivery_queue
from trioqueue.model.options import InsertOptions
from trioqueue.model.outcomes import Setback
from trioqueue.model.records import JobRecord
from trioqueue.model.states import State
from trioqueue.store.database import in_rehearsal
from trioqueue.store.rows import json_text
from trioqueue.testing.rehearsal import Rehearsal

T = TypeVar("T")


@attrs.frozen(kw_only=True)
class Outcome:
    """What would be stored for the attempt."""

    state: State
    #: As plain JSON.
    result: Any = None
    error: BaseException | None = None
    #: Seconds until the next attempt, after a failure or a snooze.
    delay: float | None = None
    #: By name, as plain JSON: pass them as `steps=` to the next attempt.
    steps: dict[str, Any]
    job: Job[Any] = attrs.field(repr=False)


async def perform(
    app: App,
    args: object,
    attempt: int = 1,
    *,
    steps: Mapping[str, object] = {},
    dependencies: Iterable[JobRecord] = (),
    **options: Unpack[InsertOptions],
) -> Outcome:
    """Attempt a job with these args once. A failure is returned in the outcome, not raised."""
    host = _rehearsal(app, kind_of(type(args), UsageError).name, steps)
    host.parents = list(dependencies)
    with host.database.rehearsing(), using_app(app):
        return await _attempt(host, await host.insert(args, attempt, options))


async def deliver(
    topic: Topic[T],
    subscription: str,
    data: T,
    attempt: int = 1,
    *,
    steps: Mapping[str, object] = {},
    **options: Unpack[PublishOptions],
) -> Outcome:
    """Like `perform`, for one message to one subscriber."""
    host = _rehearsal(topic.app, delivery_queue(topic.name, subscription, UsageError), steps)
    message = topic._checked(data, options)
    with host.database.rehearsing(), using_app(host.app):
        job = await host.insert(message, attempt, as_insert_options(options), topic._kind)
        return await _attempt(host, job)


def _rehearsal(app: App, name: str, steps: Mapping[str, object]) -> Rehearsal:
    handlers = app._binding.host.handlers
    if name not in handlers:
        raise UsageError(
            f"the app has no handler for {name}; import the module that declares it, and include "
            "its router"
        )
    kind: Kind = handlers[name].kind
    host = Rehearsal(app, kind)
    host.steps = {step: json_text(result) for step, result in steps.items()}
    return host


async def _attempt(host: Rehearsal, job: Job[Any]) -> Outcome:
    # A binding of its own, so that its threads and its loop are not those of a run in progress.
    binding = host.app._bind(host.settings)
    binding.asyncio_loop.host = host.app._binding.asyncio_loop.current
    attempt = _Attempt(binding, host, job)
    loop = current_loop()
    if loop is Loop.TRIO:
        try:
            return await attempt.run()
        except BaseExceptionGroup as group:
            raise sole_leaf(group) from None

    # A blocking test lends its own thread to a `def` handler, and with it its transaction.
    lent: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    async def run(task_status: trio.TaskStatus[Outcome]) -> None:
        try:
            task_status.started(await attempt.run(lent.put if loop is Loop.NONE else None))
        finally:
            lent.put(None)

    if loop is Loop.ASYNCIO and binding.asyncio_loop.host is None:
        binding.asyncio_loop.host = asyncio.get_running_loop()
    thread = TrioThread(run, "trioqueue attempt")
    try:
        if loop is Loop.NONE and (serve := lent.get()) is not None:
            serve()
        await thread.ended.wait()
    finally:
        thread.cancel()
    if thread.error is not None:
        raise thread.error
    return cast(Outcome, thread.start_value)


class _Attempt:
    """Stands where the executor's recorder would."""

    def __init__(self, binding: Binding, host: Rehearsal, job: Job[Any]) -> None:
        self._binding = binding
        self._host = host
        self._job = job
        self._ended = trio.Event()
        self._result: bytes | None = None
        self._setback: Setback | None = None
        self._duration = 0.0

    def complete(self, job: Job[Any], result: bytes | None, duration: float) -> None:
        self._result, self._duration = result, duration
        self._ended.set()

    def set_back(self, job: Job[Any], setback: Setback, duration: float) -> None:
        self._setback = setback
        self.complete(job, None, duration)

    def release(self, jobs: Iterable[Job[Any]]) -> None:
        pass

    async def run(
        self, start_thread: Callable[[Callable[[], None]], None] | None = None
    ) -> Outcome:
        bound, job = self._binding.host, self._job
        handler, lane = bound.handlers[job.kind], Lane(job.queue, 1)
        bound.threads = Threads(start_thread)
        executor = Executor(
            [lane],
            {job.kind: attrs.evolve(handler, function=partial(_offline, handler.function))},
            self,
            bound.observers,
            Wakeup(),
            bound.threads,
            ThreadRoom(1, [job.kind] if handler.needs_thread else [], [lane]),
            bound.settings.max_payload_bytes,
        )
        async with aclosing(self._binding.asyncio_loop), trio.open_nursery() as nursery:
            await nursery.start(executor.run)
            executor.deliver(lane, [job])
            # The executor's own timer follows the real clock, and a test may have replaced trio's.
            is_mocked = hasattr(trio.lowlevel.current_clock(), "jump") and not handler.needs_thread
            with trio.move_on_after(handler.timeout if is_mocked else math.inf):
                await self._ended.wait()
            executor._cut(Cut.TIMEOUT, lambda _: True)
            await self._ended.wait()
            nursery.cancel_scope.cancel()

        outcome = self._outcome()
        bound.observers.emit(job, outcome.state, outcome.error, self._duration)
        if outcome.state.is_final:
            await bound.observers.finalize(job, outcome.state)
        return outcome

    def _outcome(self) -> Outcome:
        setback, job = self._setback, self._job
        steps = {name: from_json(result) for name, result in self._host.steps.items()}
        # No commit can be seen, so an error after `job.complete` counts as its rollback.
        if setback is None:
            result = from_json(self._host.result or b"null")
            result = from_json(self._result) if result is None and self._result else result
            return Outcome(state=State.COMPLETED, result=result, steps=steps, job=job)
        delay = None if setback.state.is_final else setback.delay
        return Outcome(state=setback.state, error=setback.error, delay=delay, steps=steps, job=job)


def _offline(function: Callable[[Job[Any]], T], job: Job[Any]) -> T:
    in_rehearsal.set(True)
    return function(job)
