"""In a child: runs the jobs that its worker sends, one at a time, on the main thread."""

import asyncio
import contextvars
import functools
import inspect
import itertools
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any, override

import psutil
import trio

from trioqueue.bridge.loops import Flag
from trioqueue.bridge.processes.channel import ChildEnd
from trioqueue.bridge.processes.errors import pack_error
from trioqueue.bridge.processes.variables import set_variables
from trioqueue.engine.context import RunContext
from trioqueue.engine.execute.processes import messages
from trioqueue.engine.registry import Registry
from trioqueue.model.app_type import App
from trioqueue.model.attempt import Attempt
from trioqueue.model.errors import UsageError
from trioqueue.model.job import Job
from trioqueue.model.outcomes import Result, encode_result
from trioqueue.model.running import running_job
from trioqueue.model.service import clean_context, job_clock
from trioqueue.model.tracebacks import free_frames
from trioqueue.store.connection.database import Database


class RemoteClock:
    """A job's `JobClock`. Each block is entered by the worker, whose `Mirror` has the real one."""

    _tokens = itertools.count()

    def __init__(self, channel: ChildEnd) -> None:
        self._channel = channel
        # A thread that outlives its job must not stop the clock of the next.
        self.is_running = True

    def paused(self) -> AbstractContextManager[None]:
        return self._mirrored("paused")

    def waiting_for(self, id: int) -> AbstractContextManager[None]:
        return self._mirrored("waiting_for", id)

    def setting_up(self, what: str) -> AbstractContextManager[None]:
        return self._mirrored("setting_up", what)

    @contextmanager
    def _mirrored(self, method: str, *args: object) -> Iterator[None]:
        token = next(self._tokens)
        if self.is_running:
            self._channel.send(messages.Enter(token, method, args))
        try:
            yield
        finally:
            self._channel.send(messages.Leave(token))


class ChildContext(RunContext):
    """What a `Job` reaches the database through, in a child."""

    def __init__(self, app: App, registry: Registry, database: Database, channel: ChildEnd) -> None:
        super().__init__(app, registry, database)
        self._channel = channel

    @override
    async def complete(self, attempt: Attempt, conn: object, result: object) -> None:
        self._channel.send(messages.Completing())
        await super().complete(attempt, conn, result)


class JobServer:
    """Calls the handlers of `context`'s registry. It sets `shutting_down` when its worker does."""

    def __init__(
        self, context: RunContext, channel: ChildEnd, control: int, shutting_down: Flag
    ) -> None:
        self._context = context
        self._channel = channel
        self._settings = context.registry.settings
        self._clean_context = clean_context()
        # Never cleared: the worker gives no other job to a child that it has asked to stop.
        self._must_stop = Flag()
        self._asyncio = asyncio.Runner(loop_factory=asyncio.SelectorEventLoop)
        flags = {messages.STOP_JOB: self._must_stop, messages.SHUTTING_DOWN: shutting_down}
        threading.Thread(target=_listen, args=[control, flags], daemon=True).start()

    def serve(self) -> None:
        """Returns when the worker has no more jobs for it."""
        with closing(self._asyncio):
            while (run := self._channel.receive()) is not None:
                self._channel.send(self._clean_context.copy().run(self._attempt, run))
                del run  # or an idle child would keep its last job's args

    def _attempt(self, run: messages.Run) -> messages.Ended:
        attempt, clock = run.attempt, RemoteClock(self._channel)
        result: Result = None
        failure, has_leftovers = None, False
        job_clock.set(clock)
        try:
            result = encode_result(self._call(run), attempt, self._settings.max_payload_bytes)
        except BaseException as error:  # no loop runs here, so none is owed a cancellation
            if self._channel.is_inherited:
                raise
            failure, has_leftovers = pack_error(error), _has_subprocesses()
            free_frames(error)
        clock.is_running = False
        return messages.Ended(
            result, failure, attempt.is_completing, attempt.is_hopeless, has_leftovers
        )

    def _call(self, run: messages.Run) -> object:
        run.attempt.check_cancelled = self._check_cancelled
        job: Job[Any] = Job(run.attempt, self._context)
        job._replaced_args, job._metadata = run.replaced_args, run.metadata
        running_job.set(job)
        set_variables(run.variables)
        for restore in run.restorers:
            restore()
        handler = self._context.registry.handlers[job.kind]
        if handler.is_async:
            return self._run_loop(functools.partial(handler.function, job))
        if inspect.iscoroutine(result := handler.function(job)):
            result.close()
            raise UsageError("this handler is a plain def, but returned a coroutine; use async def")
        return result

    def _check_cancelled(self) -> None:
        if self._must_stop.is_set():
            raise _cancelled()

    def _run_loop(self, call: Callable[[], Coroutine[Any, Any, object]]) -> object:
        if self._settings.runner == "trio":
            return trio.run(self._on_trio, call)
        try:
            return self._asyncio.run(self._on_asyncio(call), context=contextvars.copy_context())
        except asyncio.CancelledError:
            self._check_cancelled()
            raise UsageError("the asyncio task was cancelled, but not by its caller")  # noqa: B904

    async def _on_trio(self, call: Callable[[], Coroutine[Any, Any, object]]) -> object:
        token, cancellation = trio.lowlevel.current_trio_token(), None
        with (
            trio.CancelScope() as scope,
            self._must_stop.calling(lambda: token.run_sync_soon(scope.cancel)),
        ):
            try:
                return await call()
            except BaseException as error:
                cancellation = error
                raise
        raise _cancelled() from cancellation

    async def _on_asyncio(self, call: Callable[[], Coroutine[Any, Any, object]]) -> object:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        with self._must_stop.calling(lambda: loop.call_soon_threadsafe(task.cancel)):
            return await call()


def _listen(control: int, flags: dict[bytes, Flag]) -> None:
    while notice := os.read(control, 1):
        flags[notice].set()


def _cancelled() -> trio.Cancelled:
    """What a handler in a thread gets, so that one handler suits both runners."""
    return trio.Cancelled._create(source="explicit", reason="the job was asked to stop")


def _has_subprocesses() -> bool:
    """Its own, or orphans, which its keeper has adopted."""
    return len(psutil.Process(os.getppid()).children(recursive=True)) > 1
