"""Lets the real engine work until nothing is due."""

import math
import warnings
from contextlib import AsyncExitStack, nullcontext
from datetime import datetime
from functools import partial
from time import monotonic

import trio

from trioqueue.app import App
from trioqueue.app.planning import worker_config
from trioqueue.bridge.loops import sleep
from trioqueue.engine.record.observers import EventStream
from trioqueue.model.durations import Duration, to_seconds
from trioqueue.model.errors import UsageError
from trioqueue.model.events import EventType
from trioqueue.model.options import Inserted
from trioqueue.model.records import JobRecord
from trioqueue.model.states import State
from trioqueue.store import jobs, testing
from trioqueue.testing.in_transaction import SerialWorker, joined, on_trio, transaction_of_test
from trioqueue.testing.isolation import (
    ALL_EVENTS,
    check_is_under_test,
    check_no_crash,
    connected,
    undrained,
)

_PAUSE = 0.002
_FAILURES = (EventType.FAILED, EventType.DISCARDED)


async def drain(
    app: App, *, scheduled: bool = False, raise_failures: bool = True, timeout: Duration = 30
) -> list[JobRecord]:
    """Work until nothing is due, running the app meanwhile if it is not running.

    With `scheduled`, delays, snoozes and retries are not waited for. Returns the jobs that were
    attempted since the last drain, or raises the first failure among them. Warns of due jobs that
    this app does not work.

    In a Django `TestCase`, jobs run one at a time, in the test's transaction.
    """
    check_is_under_test(app, "drain")
    seconds = math.inf if timeout == math.inf else to_seconds(timeout, "timeout", UsageError)
    work = partial(_drain, app, scheduled, raise_failures, seconds)
    if (transaction := await transaction_of_test(app)) is None:
        return await work(None)
    with joined(app, transaction):
        return await on_trio(app, partial(work, SerialWorker(app, transaction)))


async def _drain(
    app: App, scheduled: bool, raise_failures: bool, seconds: float, worker: SerialWorker | None
) -> list[JobRecord]:
    async with AsyncExitStack() as stack:
        events = undrained.get(app) or stack.enter_context(
            app._client.observers.stream(ALL_EVENTS, wants_frames=True)
        )
        if worker is not None:
            await stack.enter_async_context(worker.running())
        elif not app.shutdown._is_running:
            await stack.enter_async_context(app.running(signals=False))
        draining = _Drain(app, events, raise_failures, worker)
        await draining.finish(scheduled, seconds)
        if draining.failure is None:
            found = await jobs.get(app._client.database, draining.attempted)
            await draining.warn_of_unhandled(scheduled)
    if draining.failure is not None:
        raise draining.failure  # out here, so that the jobs in flight finish
    check_no_crash(app)
    return [found[id] for id in sorted(found)]


async def tick(app: App, name: str, at: datetime | None = None) -> Inserted | None:
    """Fire a schedule now, as if for the time `at`. `None` means that it wanted no job."""
    check_is_under_test(app, "tick")
    transaction = await transaction_of_test(app)
    with nullcontext() if transaction is None else joined(app, transaction):
        async with connected(app):
            return await app.schedules.fire(name, at)


class _Drain:
    """One call of `drain`: watches the database and the events until the app has nothing to do."""

    def __init__(
        self, app: App, events: EventStream, raise_failures: bool, worker: SerialWorker | None
    ) -> None:
        self.attempted: set[int] = set()
        self.failure: BaseException | None = None
        self._app = app
        self._events = events
        self._serial_worker = worker
        self._raise_failures = raise_failures
        self._handles = worker_config(app).handles

    async def finish(self, scheduled: bool, seconds: float) -> None:
        database, deadline = self._app._client.database, monotonic() + seconds
        # Twice, because a hook may insert a job between the query and the check of the worker.
        idle_checks = 0
        while idle_checks < 2:
            unfinished = await testing.unfinished(database, self._handles)
            due = {job.id for job in unfinished if job.is_due}
            is_idle = self._app._worker is None or self._app._worker.is_idle
            had_events = self._read_events()
            if self.failure is not None:
                return
            later = [job.id for job in unfinished if job.is_later and scheduled]
            running = {job.id for job in unfinished if job.is_running}
            self._check_can_work(has_waiting=bool(later or due - running))
            if due or not is_idle:
                idle_checks = 0
                await self._let_work(deadline)
            elif had_events:
                idle_checks = 0
            elif later:
                idle_checks = 0
                await jobs.retry(database, later, [State.SCHEDULED, State.RETRYABLE])
            else:
                idle_checks += 1
                continue
            if monotonic() > deadline:
                left = ", ".join(f"{job.id} ({job.kind})" for job in unfinished[:5]) or "none"
                raise TimeoutError(
                    f"the app was still busy after {seconds:g} s (unfinished jobs: {left}); a job "
                    "may hang, repeat itself for ever or wait for a rate, or timeout= is too short"
                )

    async def warn_of_unhandled(self, scheduled: bool) -> None:
        """Warns of jobs that this app does not work. They may be meant for another service."""
        database = self._app._client.database
        if found := await testing.left_over(database, self._handles, scheduled=scheduled):
            left = ", ".join(f"{each.kind} in queue {each.queue}" for each in found)
            warnings.warn(
                f"drain left jobs that this app does not work: {left}. Unless they are for another "
                "service, import their handler's module, or name their queue in App(queues=)",
                stacklevel=4,
            )

    async def _let_work(self, deadline: float) -> None:
        if self._serial_worker is not None:
            with trio.move_on_after(max(deadline - monotonic(), 0)):
                if await self._serial_worker.work():
                    return
        await sleep(_PAUSE)

    def _check_can_work(self, *, has_waiting: bool) -> None:
        check_no_crash(self._app)
        run = self._app.shutdown._latest
        if has_waiting and run is not None and run.stopping.is_set():
            raise UsageError(
                "the app is shutting down, and starts no more jobs: a task or resource crashed "
                '(see the log "trioqueue"), or shutdown.begin() came before the end of the drain'
            )

    def _read_events(self) -> bool:
        had_events = False
        while self.failure is None and (event := self._events.take_nowait()):
            had_events = True
            if event.type is EventType.STARTED:
                self.attempted.add(event.job.id)
            elif self._raise_failures and event.type in _FAILURES and event.error is not None:
                event.error.add_note(f"raised by {event.job!r}")
                self.failure = event.error
        return had_events
