"""Runs claimed jobs on reused tasks, with one timer for all their timeouts."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from signal import SIGINT, SIGTERM
from subprocess import CalledProcessError
from time import monotonic
from typing import Protocol

import trio

from trioqueue.engine.execute.buffer import QueueBuffer
from trioqueue.engine.execute.capacity import RunnerCapacity
from trioqueue.engine.execute.runners import Runner
from trioqueue.engine.execute.slot import CancelReason, Route, Slot
from trioqueue.engine.registry import Registry
from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.attempt import Attempt
from trioqueue.model.errors import UsageError, sole_leaf
from trioqueue.model.job import Job, JobContext
from trioqueue.model.outcomes import AttemptOutcome, Cause
from trioqueue.model.running import running_job
from trioqueue.model.service import InFlight, clean_context, job_clock
from trioqueue.model.states import State
from trioqueue.plugins.work import holds_cancellation
from trioqueue.store.claims import SavedStates

logger = logging.getLogger("trioqueue")

_TIMER_RESOLUTION = 0.005
# A trip through the scheduler costs more than a quick job, so a slot runs those for this long.
_TURN = 30e-6
_NOT_COMMITTED = "job.complete(conn) was called, but its transaction did not commit"
_LEAKED_SCOPE = (
    "a job of kind %s left a cancel scope open; if it leaves an async generator early, wrap that "
    "in contextlib.aclosing"
)


class Observer(Protocol):
    """Hears of each start, if it wants to."""

    @property
    def wants_events(self) -> bool: ...

    def emit(self, job: Job[object], attempt: Attempt, state: State) -> None: ...


class Executor:
    """Runs each queue's jobs in up to `concurrency` slots, and gives `record` every outcome."""

    def __init__(
        self,
        *,
        buffers: Sequence[QueueBuffer],
        registry: Registry,
        runners: Mapping[str, Runner],
        context: JobContext,
        observer: Observer,
        record: Callable[[AttemptOutcome], None],
        was_signalled: Callable[[], bool] = lambda: False,
    ) -> None:
        self._buffers = buffers
        self._runners = runners
        self._context = context
        self._observer = observer
        self._record = record
        self._was_signalled = was_signalled
        self._max_result_bytes = registry.settings.max_payload_bytes
        #: By name, those of the runners in use that have one.
        self.capacities: dict[str, RunnerCapacity] = {}
        for name, runner in runners.items():
            kinds = [kind for kind, handler in registry.handlers.items() if handler.runner == name]
            if kinds and runner.capacity is not None:
                self.capacities[name] = RunnerCapacity(
                    runner.capacity, kinds, buffers, is_sole=len(kinds) == len(registry.handlers)
                )
        self._routes = {
            kind: Route(handler, runners[handler.runner], self.capacities.get(handler.runner))
            for kind, handler in registry.handlers.items()
        }
        self._clean_context = clean_context()
        self._slots: set[Slot] = set()
        # Those whose handlers are stuck; and of those, the ones that no shutdown waits for.
        self._stuck: set[Slot] = set()
        self._given_up: set[Slot] = set()
        self._stopping = False
        self._stopped = trio.Event()
        self._timer = Wakeup()
        self._next_deadline = math.inf
        # The tokens of the attempts whose cancellation has been asked for.
        self._cancels: set[tuple[int, int]] = set()

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as self._nursery:
            task_status.started()
            try:
                await self._enforce_timeouts()
            finally:
                for runner in self._runners.values():
                    runner.cancel()

    def deliver(self, buffer: QueueBuffer, attempts: Sequence[Attempt], *, ordered: bool) -> None:
        """`ordered` means that each key's jobs must run one after another."""
        if self._stopping:
            self._release(attempts)
        else:
            self._add_slots(
                buffer, buffer.add(buffer.followers.hold(attempts) if ordered else attempts)
            )

    def on_saved(self, outcomes: Sequence[AttemptOutcome], states: SavedStates) -> None:
        """Starts the followers of the jobs that have ended, and hands back those of the others."""
        for buffer in self._buffers:
            if not buffer.followers:
                continue
            due = []
            for outcome in outcomes:
                attempt = outcome.attempt
                if not (attempt.has_follower and attempt.is_settled):
                    continue
                state = states.get(attempt.token, State.COMPLETED) if states else State.COMPLETED
                if state is None or not state.is_final:
                    self._release(buffer.followers.take_behind(attempt))
                elif (follower := buffer.followers.next_after(attempt)) is not None:
                    due.append(follower)
            # They are from an earlier claim than the others, and so expire sooner.
            self._add_slots(buffer, buffer.add(due, first=True))

    def _add_slots(self, buffer: QueueBuffer, count: int) -> None:
        for _ in range(count):
            slot = Slot(self._max_result_bytes)
            self._slots.add(slot)
            self._nursery.start_soon(self._serve, buffer, slot, name=f"queue {buffer.name}")

    def cancel(self, tokens: Iterable[tuple[int, int]], *, only_these: bool = False) -> None:
        """Now or when they would start. `only_these` forgets the tokens of earlier calls."""
        if only_these:
            self._cancels.clear()
        self._cancels.update(tokens)
        if self._cancels:
            self.cancel_running(CancelReason.REQUESTED, lambda each: each.token in self._cancels)

    def cancel_running(
        self, reason: CancelReason, matches: Callable[[Attempt], bool] = lambda _: True
    ) -> None:
        for slot in self._slots:
            if slot.attempt and slot.cancel_reason is not reason and matches(slot.attempt):
                slot.cancel(reason)

    def disown(self, worker: int) -> None:
        """The lease is lost, so others may be running these jobs by now."""
        self.release_waiting()
        self.cancel_running(CancelReason.INTERRUPTED, lambda each: each.claim.worker == worker)

    def release_waiting(self, queue: str | None = None) -> None:
        for buffer in self._buffers:
            if queue in (None, buffer.name):
                self._release(buffer.take_all())

    def stop(self) -> None:
        self._stopping = True
        self.release_waiting()
        for buffer in self._buffers:
            buffer.idle_slots.unpark_all()
        self._check_stopped()

    def _check_stopped(self) -> None:
        if self._stopping and self._slots <= self._given_up:
            self._stopped.set()

    async def wait_stopped(self) -> None:
        await self._stopped.wait()

    @property
    def is_idle(self) -> bool:
        return all(buffer.is_idle for buffer in self._buffers)

    def held(self) -> list[Attempt]:
        """Those that are running, or waiting to."""
        waiting = [attempt for buffer in self._buffers for attempt in tuple(buffer.waiting)]
        waiting += [attempt for buffer in self._buffers for attempt in buffer.followers.held()]
        return waiting + [slot.attempt for slot in self._slots if slot.attempt]

    def busy_slots(self) -> list[Slot]:
        return [slot for slot in self._slots if slot.attempt]

    def outcomes_if_abandoned(self) -> list[AttemptOutcome]:
        """Of the jobs that are running, should the process end before they do."""
        return [
            slot.outcome_if_abandoned(as_timeout=slot in self._given_up)
            for slot in self.busy_slots()
        ]

    def running(self) -> list[tuple[Attempt, float]]:
        """Each with its start, by the monotonic clock. Safe from any thread."""
        return [(each, slot.started_at) for slot in tuple(self._slots) if (each := slot.attempt)]

    def in_flight(self) -> list[InFlight]:
        return [
            InFlight(f"job {slot.attempt.id} ({slot.attempt.kind})", slot.task)
            for slot in self._slots - self._given_up
            if slot.attempt
        ]

    # Handlers that are stuck.

    def note_stuck(self, slot: Slot) -> bool:
        """Returns whether another thread takes its place."""
        self._stuck.add(slot)
        return self._replace_stuck_threads()

    @property
    def is_out_of_threads(self) -> bool:
        """Whether stuck ones are all there may be, or take every slot of every queue."""
        if not (stuck := self._stuck_threads()):
            return False
        slots = sum(buffer.concurrency for buffer in self._buffers)
        return stuck >= min(self.capacities["thread"].size, slots)

    def give_up_on_stuck(self) -> None:
        """The coming shutdown will not wait for them, and their attempts will fail."""
        self._given_up = set(self._stuck)
        self._check_stopped()

    def _stuck_threads(self) -> int:
        return sum(slot.route.handler.runner == "thread" for slot in self._stuck)

    def _replace_stuck_threads(self) -> bool:
        if (threads := self.capacities.get("thread")) is None:
            return False
        before = threads.size
        threads.set_extra(min(self._stuck_threads(), threads.usual_size))
        return threads.size > before

    # Running jobs.

    def _release(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            outcome = AttemptOutcome(attempt, Job(attempt, self._context))
            self._record(outcome.hand_back(Cause.RELEASED))

    async def _enforce_timeouts(self) -> None:
        while True:
            await self._timer.wait(until=self._next_deadline)
            now = monotonic()
            deadlines = [slot.check_timeout(now) for slot in self._slots if slot.attempt]
            # Keeping a deadline whose job is gone saves the next job from waking the timer.
            if self._next_deadline > now:
                deadlines.append(self._next_deadline)
            self._next_deadline = max(min(deadlines, default=math.inf), now + _TIMER_RESOLUTION)

    # So that a Ctrl+C which the program handles itself is never taken for a handler's error.
    @trio.lowlevel.enable_ki_protection
    async def _serve(self, buffer: QueueBuffer, slot: Slot) -> None:
        slot.task = trio.lowlevel.current_task()
        try:
            while not self._stopping:
                await self._serve_in_one_scope(buffer, slot)
                if slot in self._stuck:
                    self._stuck.remove(slot)
                    self._given_up.discard(slot)
                    self._replace_stuck_threads()
        finally:
            self._slots.remove(slot)
            self._check_stopped()

    async def _serve_in_one_scope(self, buffer: QueueBuffer, slot: Slot) -> None:
        cancellation = error = None
        try:
            with slot.new_scopes():
                try:
                    await self._run_jobs(buffer, slot)
                except BaseException as raised:
                    cancellation = raised
                    raise
        except BaseException as raised:
            if slot.attempt is None:
                if cancellation is not None:
                    raise
                logger.warning(_LEAKED_SCOPE, slot.route.handler.kind.name)
                return
            if holds_cancellation(raised):
                # Raises if the engine itself is cancelled. If not, the handler made this one up.
                await trio.lowlevel.checkpoint_if_cancelled()
            error = raised
            if self._was_signalled() and _is_child_stopped(error):
                slot.cancel(CancelReason.INTERRUPTED)
        if slot.attempt is not None:
            self._finish(buffer, slot, slot.end_with(error, cancellation))
        # Their tracebacks hold this frame, and that cycle would keep the handler's locals alive.
        del error, cancellation

    async def _run_jobs(self, buffer: QueueBuffer, slot: Slot) -> None:
        """The hot path. Leaves, with the job still in the slot, as soon as one does not return."""
        task, base_context = slot.task, self._clean_context.copy()
        base_context.run(job_clock.set, slot)
        # A scope that a handler has left open would cancel other jobs, so it ends with ours. trio
        # has no public way to see one that is cheap enough for each job.
        innermost, resumed_at = task._cancel_status, -math.inf
        while (
            slot.cancel_reason is None and not self._stopping and task._cancel_status is innermost
        ):
            # A task's context is read each time that it is scheduled.
            if must_switch := task.context != base_context:
                task.context = base_context.copy()
            if not buffer.waiting:
                await buffer.idle_slots.park()
                resumed_at = now = monotonic()
            elif must_switch or (now := monotonic()) - resumed_at > _TURN:
                await trio.lowlevel.cancel_shielded_checkpoint()
                resumed_at = now = monotonic()
            if (attempt := buffer.take()) is None:
                continue
            if now > attempt.claim.expires_at or (self._cancels and attempt.token in self._cancels):
                self._release([attempt])
                buffer.count_release()
                continue
            route = self._routes[attempt.kind]
            if route.capacity is not None and not route.capacity.take(buffer):
                buffer.put_back(attempt)
                await buffer.idle_slots.park()
                continue

            buffer.count_start()
            job: Job[object] = Job(attempt, self._context)
            if (deadline := slot.begin(attempt, job, route, now)) < self._next_deadline:
                self._next_deadline = deadline
                self._timer.set()
            if self._observer.wants_events:
                self._observer.emit(job, attempt, State.RUNNING)
            token = running_job.set(job)
            if (handler := route.handler).chain is not None:
                await handler.chain.run(job, slot)
            else:
                _ = job.args  # args that do not fit must not reach the handler
                if (result := await route.runner.call(handler.function, job, attempt)) is not None:
                    slot.keep_result(result)
            running_job.reset(token)
            self._finish(buffer, slot, slot.end())
            # An idle slot must not keep its last job's args and result.
            attempt = job = result = _ = None  # type: ignore[assignment]

    def _finish(self, buffer: QueueBuffer, slot: Slot, outcome: AttemptOutcome) -> None:
        buffer.count_end(outcome.duration)
        if (capacity := slot.route.capacity) is not None:
            capacity.give_back(buffer, outcome.duration)
        attempt = outcome.attempt
        if attempt.unfit_reason is not None:
            # Whatever a plugin made of it, the handler has not run.
            outcome.error = None
            outcome.hand_back(Cause.UNFIT)
        elif attempt.is_completing and outcome.cause is Cause.COMPLETED:
            # This takes effect only if the job is still there to be failed.
            outcome.fail(UsageError(_NOT_COMMITTED), slot.route.handler.retry)
        self._record(outcome)


def _is_child_stopped(error: BaseException) -> bool:
    """A terminal or a service manager may send its signal to a handler's children too."""
    leaf = sole_leaf(error)
    return isinstance(leaf, CalledProcessError) and any(
        leaf.returncode in (-number, 128 + number) for number in (SIGINT, SIGTERM)
    )
