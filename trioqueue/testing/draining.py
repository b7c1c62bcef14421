"""Lets the real engine work until nothing is due."""

import math
import warnings
from contextlib import AsyncExitStack
from datetime import datetime
from time import monotonic

from trioqueue.app import App
from trioqueue.app.planning import duties_of
from trioqueue.bridge.loops import Flag
from trioqueue.engine.observers import EventStream
from trioqueue.model.durations import Duration, to_seconds
from trioqueue.model.errors import UsageError
from trioqueue.model.events import EventType
from trioqueue.model.options import Inserted
from trioqueue.model.records import JobRecord
from trioqueue.store.rows import id_array, json_text, to_record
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
    """
    check_is_under_test(app, "drain")
    if getattr(app.sync._default_conn(), "in_atomic_block", False):
        raise UsageError(
            "the workers cannot see the jobs of an open atomic block, which Django's TestCase "
            "puts round each test; drain in a TransactionTestCase, or use testing.perform"
        )
    seconds = math.inf if timeout == math.inf else to_seconds(timeout, "timeout", UsageError)
    async with AsyncExitStack() as stack:
        events = undrained.get(app) or await stack.enter_async_context(app.events(ALL_EVENTS))
        if not app.shutdown._is_running:
            await stack.enter_async_context(app.running(signals=False))
        draining = _Drain(app, events, raise_failures)
        await draining.finish(scheduled, seconds)
        if draining.failure is None:
            rows = await app._binding.database.run("get_jobs", [id_array(draining.attempted)])
            await draining.warn_of_unhandled(scheduled)
    if draining.failure is not None:
        raise draining.failure  # out here, so that the jobs in flight finish
    check_no_crash(app)
    return sorted(map(to_record, rows), key=lambda job: job.id)


async def tick(app: App, name: str, at: datetime | None = None) -> Inserted | None:
    """Fire a schedule now, as if for the time `at`. `None` means that it wanted no job."""
    check_is_under_test(app, "tick")
    async with connected(app):
        return await app.schedules.fire(name, at)


class _Drain:
    def __init__(self, app: App, events: EventStream, raise_failures: bool) -> None:
        self.attempted: set[int] = set()
        self.failure: BaseException | None = None
        self._app = app
        self._events = events
        self._raise_failures = raise_failures
        worked = duties_of(app).worked
        self._handled = json_text({queue: kinds for queue, (_, kinds) in worked.items()})

    async def finish(self, scheduled: bool, seconds: float) -> None:
        binding, deadline = self._app._binding, monotonic() + seconds
        # Twice, because a hook may insert a job between the query and the look at the worker.
        quiet_looks = 0
        while quiet_looks < 2:
            rows = await binding.database.run("unfinished_work", [self._handled])
            due = {id for id, _, is_due, _, _ in rows if is_due}
            is_idle = binding.host.worker is None or binding.host.worker.is_idle
            had_news = self._read_events()
            if self.failure is not None:
                return
            later = [id for id, _, _, is_later, _ in rows if is_later and scheduled]
            running = {id for id, *_, is_running in rows if is_running}
            self._check_can_work(has_waiting=bool(later or due - running))
            if due or not is_idle:
                quiet_looks = 0
                await Flag().wait(_PAUSE)
            elif had_news:
                quiet_looks = 0
            elif later:
                quiet_looks = 0
                await binding.database.run("retry_jobs", [id_array(later), False])
            else:
                quiet_looks += 1
                continue
            if monotonic() > deadline:
                left = ", ".join(f"{id} ({kind})" for id, kind, *_ in rows[:5]) or "none"
                raise TimeoutError(
                    f"the app was still busy after {seconds:g} s (unfinished jobs: {left}); a job "
                    "may hang, repeat itself for ever or wait for a rate, or timeout= is too short"
                )

    async def warn_of_unhandled(self, scheduled: bool) -> None:
        """No error, since a service may insert jobs for another."""
        rows = await self._app._binding.database.run("unhandled_work", [self._handled, scheduled])
        if rows:
            left = ", ".join(f"{kind} in queue {queue}" for kind, queue in rows)
            warnings.warn(
                f"drain left jobs that this app does not work: {left}. Unless they are for another "
                "service, import their handler's module, or name their queue in App(queues=)",
                stacklevel=3,
            )

    def _check_can_work(self, *, has_waiting: bool) -> None:
        check_no_crash(self._app)
        run = self._app.shutdown._latest
        if has_waiting and run is not None and run.stopping.is_set():
            raise UsageError(
                "the app is shutting down, and starts no more jobs: a task or resource crashed "
                '(see the log "trioqueue"), or shutdown.begin() came before the end of the drain'
            )

    def _read_events(self) -> bool:
        waiting = self._events._events
        had_news = bool(waiting)
        while waiting and self.failure is None:
            event, _ = waiting.popleft()
            if event.type is EventType.STARTED:
                self.attempted.add(event.job.id)
            elif self._raise_failures and event.type in _FAILURES and event.error is not None:
                event.error.add_note(f"raised by {event.job!r}")
                self.failure = event.error
        return had_news
