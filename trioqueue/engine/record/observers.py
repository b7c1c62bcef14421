"""Tells `app.events()` readers and plugins what happened. Nothing here can change it."""

import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, copy_context
from typing import Any, Self

from trioqueue.bridge.loops import Flag
from trioqueue.engine.registry import Registry
from trioqueue.model.attempt import Attempt
from trioqueue.model.events import EVENT_FOR_STATE, Event, EventType, Metric
from trioqueue.model.job import Job
from trioqueue.model.outcomes import AttemptOutcome, Cause
from trioqueue.model.states import State
from trioqueue.model.tracebacks import log_error
from trioqueue.plugins.stack import Stack, finish_hook, merge
from trioqueue.plugins.validate import Method
from trioqueue.plugins.work import holds_cancellation

# An event keeps its job's args alive.
_BYTES_PER_EVENT = 2_000
_FEWEST_BYTES = 16 * 2**20


class EventStream:
    """An async iterator of events. A reader that falls behind loses the oldest ones."""

    def __init__(self, size: int) -> None:
        #: How many events this reader has lost.
        self.dropped = 0
        self._size = size
        self._most_bytes = max(size * _BYTES_PER_EVENT, _FEWEST_BYTES)
        # Each with the weight of all before it, so that a reader's thread has nothing to update.
        self._events: deque[tuple[Event, int]] = deque()
        self._bytes_put = 0
        self._arrived = Flag()
        self._closed = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            if self._closed:
                raise StopAsyncIteration
            if self._arrived.is_set():
                self._arrived = Flag()
            else:
                await self._arrived.wait()
        return self._events.popleft()[0]

    def take_nowait(self) -> Event | None:
        """The next event, if one has arrived."""
        return self._events.popleft()[0] if self._events else None

    def _put(self, event: Event, attempt: Attempt) -> None:
        events = self._events
        with suppress(IndexError):
            while len(events) >= self._size or self._bytes_put - events[0][1] > self._most_bytes:
                events.popleft()
                self.dropped += 1
        events.append((event, self._bytes_put))
        self._bytes_put += len(attempt.args) + len(attempt.details or "")
        if not self._arrived.is_set():
            self._arrived.set()

    def _close(self) -> None:
        self._closed = True
        self._arrived.set()


class Observers:
    """An app's event streams and observing hooks. They outlive any one run."""

    def __init__(self, registry: Registry) -> None:
        self._plugins_of = registry.plugins_by_name
        self._frame_readers: set[EventStream] = set()
        self._streams: tuple[EventStream, ...] = ()
        self._lock = threading.Lock()
        self._metric_hooks: tuple[Method, ...] = ()
        self._has_event_hooks = False
        # Read on the hot path, so that unused observers cost one attribute lookup.
        self.wants_events = self.wants_metrics = self.wants_final = False
        self.add(registry.plugins)

    @property
    def wants_outcomes(self) -> bool:
        return self.wants_events or self.wants_final

    @property
    def has_streams(self) -> bool:
        return bool(self._streams)

    @property
    def wants_frames(self) -> bool:
        """Whether a reader needs the local variables in errors' tracebacks."""
        return bool(self._frame_readers)

    def add(self, plugins: Stack) -> None:
        """Takes note of the app's own plugins, or of a handled kind's."""
        self._metric_hooks = tuple(merge([self._metric_hooks, plugins["on_metric"]]))
        self.wants_metrics = bool(self._metric_hooks)
        self.wants_final |= plugins.uses("job_finalize")
        self._has_event_hooks |= plugins.uses("on_event")
        self.wants_events |= self._has_event_hooks

    @contextmanager
    def stream(self, size: int, *, wants_frames: bool = False) -> Iterator[EventStream]:
        stream = EventStream(size)
        with self._lock:
            self._streams += (stream,)
            self.wants_events = True
            if wants_frames:
                self._frame_readers.add(stream)
        try:
            yield stream
        finally:
            stream._close()
            with self._lock:
                self._frame_readers.discard(stream)
                self._streams = tuple(other for other in self._streams if other is not stream)
                self.wants_events = self._has_event_hooks or bool(self._streams)

    def emit(self, job: Job[Any], attempt: Attempt, state: State) -> None:
        """For a start, or for a job that ended outside an attempt."""
        self._publish(Event(EVENT_FOR_STATE[state], job, state), attempt)

    def emit_outcome(self, outcome: AttemptOutcome, state: State) -> None:
        is_unfit = outcome.cause is Cause.UNFIT and state is State.AVAILABLE
        type = EventType.SNOOZED if is_unfit else EVENT_FOR_STATE[state]
        error = None if state is State.COMPLETED else outcome.error
        self._publish(Event(type, outcome.job, state, error, outcome.duration), outcome.attempt)

    def _publish(self, event: Event, attempt: Attempt) -> None:
        for stream in self._streams:
            stream._put(event, attempt)
        _observe(self._plugins_of(attempt.kind)["on_event"], event)

    def measure(self, name: str, value: float, queue: str | None = None) -> None:
        _observe(self._metric_hooks, Metric(name, value, queue))

    async def finalize(
        self,
        job: Job[Any],
        state: State,
        finish: Callable[[Context, object], Awaitable[object]] = finish_hook,
    ) -> None:
        """Runs the `job_finalize` hooks, under any loop. `finish` awaits the async ones."""
        for hook in self._plugins_of(job.kind)["job_finalize"]:
            context = copy_context()
            try:
                if (answer := context.run(hook.function, job, state)) is not None:
                    await finish(context, answer)
            except (Exception, SystemExit, BaseExceptionGroup) as error:
                if holds_cancellation(error):
                    raise
                log_error(error, "%s failed on job %d (%s)", hook.name, job.id, job.kind)


def _observe(hooks: tuple[Method, ...], value: Event | Metric) -> None:
    for hook in hooks:
        try:
            copy_context().run(hook.function, value)
        except BaseException as error:  # plain code, so never a cancellation
            log_error(error, "%s failed", hook.name)
