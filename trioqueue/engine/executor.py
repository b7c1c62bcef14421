"""Runs claimed jobs on reused tasks, with one timer for all their timeouts."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from time import monotonic
from typing import Any, Protocol

import trio

from trioqueue.bridge.threads import Threads
from trioqueue.engine.handlers import Handler
from trioqueue.engine.lane import STALE_AFTER, Lane
from trioqueue.engine.observers import Observers
from trioqueue.engine.slot import Cut, Slot, explain
from trioqueue.engine.thread_room import ThreadRoom
from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.job import Job
from trioqueue.model.outcomes import INTERRUPTED, Setback, setback_for
from trioqueue.model.service import InFlight, clean_context
from trioqueue.model.states import State
from trioqueue.plugins.work import holds_cancellation

logger = logging.getLogger("trioqueue")

_TIMER_RESOLUTION = 0.005
_LEAKED_SCOPE = (
    "a job of kind %s left a cancel scope open; if it leaves an async generator early, wrap that "
    "in contextlib.aclosing"
)


class TakesOutcomes(Protocol):
    def complete(self, job: Job[Any], result: bytes | None, duration: float) -> None: ...

    def set_back(self, job: Job[Any], setback: Setback, duration: float) -> None: ...

    def release(self, jobs: Iterable[Job[Any]]) -> None: ...


class Executor:
    def __init__(
        self,
        lanes: Sequence[Lane],
        handlers: Mapping[str, Handler],
        recorder: TakesOutcomes,
        observers: Observers,
        has_room: Wakeup,
        threads: Threads,
        thread_room: ThreadRoom,
        max_result_bytes: int,
    ) -> None:
        self._context = clean_context()
        self._threads = threads
        self._thread_room = thread_room
        self._lanes = lanes
        self._handlers = handlers
        self._recorder = recorder
        self._observers = observers
        self._has_room = has_room
        self._max_result_bytes = max_result_bytes
        self._slots: set[Slot] = set()
        self._stopping = False
        self._stopped = trio.Event()
        self._timer = Wakeup()
        self._next_deadline = math.inf
        # The claim number and id of jobs whose cancellation has been asked for.
        self._cancels: set[tuple[int, int]] = set()

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as self._nursery:
            task_status.started()
            with closing(self._threads):
                await self._enforce_timeouts()

    def deliver(self, lane: Lane, jobs: Sequence[Job[Any]], *, first: bool = False) -> None:
        if self._stopping:
            self._recorder.release(jobs)
            return
        (lane.buffer.extendleft if first else lane.buffer.extend)(jobs)
        unserved = len(jobs) - len(lane.parked.unpark(count=len(jobs)))
        for _ in range(min(unserved, lane.concurrency - lane.slots)):
            slot = Slot(self._max_result_bytes)
            self._slots.add(slot)
            lane.slots += 1
            self._nursery.start_soon(self._serve, lane, slot, name=f"queue {lane.name}")

    def cancel(self, tokens: Iterable[tuple[int, int]], *, only_these: bool = False) -> None:
        if only_these:
            self._cancels.clear()
        self._cancels.update(tokens)
        if self._cancels:
            self._cut(Cut.CANCEL, lambda job: (job._claim.number, job.id) in self._cancels)

    def disown(self, worker: int) -> None:
        """The lease is lost, so others may be running these jobs by now."""
        self.release_waiting()
        self._cut(Cut.INTERRUPT, lambda job: job._claim.worker == worker)

    def interrupt(self) -> None:
        self._cut(Cut.INTERRUPT, lambda job: True)

    def release_waiting(self, queue: str | None = None) -> None:
        for lane in self._lanes:
            if queue in (None, lane.name):
                self._recorder.release(lane.take_waiting())

    def stop(self) -> None:
        self._stopping = True
        self.release_waiting()
        for lane in self._lanes:
            lane.parked.unpark_all()
        if not self._slots:
            self._stopped.set()

    async def wait_stopped(self) -> None:
        await self._stopped.wait()

    @property
    def is_idle(self) -> bool:
        return not any(lane.busy or lane.buffer for lane in self._lanes)

    def held(self) -> list[Job[Any]]:
        """The jobs that are running, or waiting for a slot."""
        waiting = [job for lane in self._lanes for job in tuple(lane.buffer)]
        return waiting + [slot.job for slot in self._slots if slot.job is not None]

    def in_flight(self) -> list[InFlight]:
        return [
            InFlight(f"job {slot.job.id} ({slot.job.kind})", slot.task)
            for slot in self._slots
            if slot.job is not None
        ]

    def _cut(self, reason: Cut, matches: Callable[[Job[Any]], bool]) -> None:
        for slot in self._slots:
            if slot.job is not None and slot.cut is not reason and matches(slot.job):
                slot.cut_short(reason)

    async def _enforce_timeouts(self) -> None:
        while True:
            await self._timer.wait(until=self._next_deadline)
            now, earliest = monotonic(), math.inf
            for slot in self._slots:
                if slot.job is not None:
                    if slot.deadline <= now:
                        slot.cut_short(Cut.TIMEOUT)
                        # Plugins get as long again to deal with it.
                        slot.deadline = now + max(slot.handler.timeout, 1)
                    earliest = min(earliest, slot.deadline)
            # Keeping a deadline whose job is gone saves the next job from waking the timer.
            if self._next_deadline > now:
                earliest = min(earliest, self._next_deadline)
            self._next_deadline = max(earliest, now + _TIMER_RESOLUTION)

    # So that a Ctrl+C which the program handles itself is never taken for a handler's error.
    @trio.lowlevel.enable_ki_protection
    async def _serve(self, lane: Lane, slot: Slot) -> None:
        slot.task = trio.lowlevel.current_task()
        try:
            while not self._stopping:
                await self._serve_in_one_scope(lane, slot)
        finally:
            self._slots.remove(slot)
            if self._stopping and not self._slots:
                self._stopped.set()

    async def _serve_in_one_scope(self, lane: Lane, slot: Slot) -> None:
        cancellation = error = slot.cut = None
        try:
            with trio.CancelScope() as slot.scope, trio.CancelScope() as slot.shelter:
                try:
                    await self._run_jobs(lane, slot)
                except BaseException as raised:
                    cancellation = raised
                    raise
        except BaseException as raised:
            if slot.job is None:
                if cancellation is not None:
                    raise
                logger.warning(_LEAKED_SCOPE, slot.handler.kind.name)
                return
            if holds_cancellation(raised):
                # Raises if the engine itself is cancelled; if not, it was the handler's own stray.
                await trio.lowlevel.checkpoint_if_cancelled()
            error = explain(raised)
        if (job := slot.job) is None:
            return
        if slot.is_interrupted:
            setback = INTERRUPTED
        else:
            error = slot.error_for_cut(cancellation) if error is None else error
            setback = setback_for(job, error, slot.handler.retry)
        self._recorder.set_back(job, setback, self._vacate(lane, slot))

    async def _run_jobs(self, lane: Lane, slot: Slot) -> None:
        """The hot path. Leaves, with the job still in the slot, as soon as one does not return."""
        buffer, task = lane.buffer, slot.task
        # A scope that a handler has left open would cancel other jobs, so it ends with ours.
        innermost = task._cancel_status
        while slot.cut is None and not self._stopping and task._cancel_status is innermost:
            if not buffer:
                await lane.parked.park()
            # A task's context is read each time that it is scheduled.
            task.context = self._context.copy()
            await trio.lowlevel.cancel_shielded_checkpoint()
            try:
                job = buffer.popleft()
            except IndexError:
                continue
            now = monotonic()
            if now - job._claim.received_at > STALE_AFTER or (
                self._cancels and (job._claim.number, job.id) in self._cancels
            ):
                self._recorder.release([job])
                self._has_room.set()
                continue

            handler = self._handlers[job._row[1]]
            if handler.needs_thread and not self._thread_room.take(lane):
                buffer.appendleft(job)
                await lane.parked.park()
                continue
            lane.busy += 1
            slot.job, slot.handler, slot.result = job, handler, None
            slot.started_at, slot.deadline = now, now + handler.timeout
            if slot.deadline < self._next_deadline:
                self._next_deadline = slot.deadline
                self._timer.set()
            if self._observers.wants_events:
                self._observers.emit(job, State.RUNNING)

            if handler.chain is not None:
                await handler.chain.run(job, slot)
            else:
                job._args = handler.kind.codec.decode(job._row[2])
                if (result := await handler.function(job)) is not None:
                    slot.keep_result(result)
            self._recorder.complete(job, slot.result, self._vacate(lane, slot))

    def _vacate(self, lane: Lane, slot: Slot) -> float:
        """Returns how long the attempt took."""
        duration = monotonic() - slot.started_at
        slot.job = None
        lane.busy -= 1
        pace = lane.pace
        pace.finished += 1
        pace.busy_seconds += duration
        if slot.handler.needs_thread:
            self._thread_room.give_back(lane, duration)
        if len(lane.buffer) <= lane.refill_at:
            self._has_room.set()
        return duration
