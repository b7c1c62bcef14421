"""One run from start to end, and above all the six steps of shutdown.

Everything runs as a `Part`, and this module only waits for parts, always with a bound. So nothing
that hangs or crashes can keep a later step from being tried, or the result from being published.
"""

import logging
import time
from collections.abc import Iterable

import trio

from trioqueue.model.errors import StartupError, TrioqueueError
from trioqueue.model.service import InFlight, begin_work
from trioqueue.model.tracebacks import log_error
from trioqueue.runtime.deadline import Deadline, Moment, Phase
from trioqueue.runtime.parts import Part
from trioqueue.runtime.plan import Plan
from trioqueue.runtime.shutdown import Progress, ShutdownResult
from trioqueue.runtime.stacks import describe
from trioqueue.runtime.tree import Tree

log = logging.getLogger("trioqueue")

# Waking this long after the deadline means that something blocked the event loop.
_BLOCKED_SECONDS = 0.25
# The most that a program which is late, or has been cancelled, is waited for.
_PROGRAM_SECONDS = 1.0


class Lifecycle:
    """Starts a plan, waits for a shutdown to begin, and takes it through its steps.

    "The program" is the code inside `app.running()`. `block` is its cancel scope, which a shutdown
    cancels only if `ends_process`.
    """

    _tree: Tree

    def __init__(self, plan: Plan, progress: Progress, *, ends_process: bool) -> None:
        self.block = trio.CancelScope()
        self.error: BaseException | None = None  # for `running()` to raise
        self._plan = plan
        self._progress = progress
        self._ends_process = ends_process
        self._deadline = Deadline()
        self._timed_out = False
        self._failed = False

    @trio.lowlevel.enable_ki_protection
    async def run(self, *, task_status: object = None) -> None:
        begin_work(self._plan.app)
        # The shutdown's deadline bounds this shield: a caller that is cancelled calls `hurry`.
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as nursery:
                self._tree = Tree(self._plan, self._progress, nursery, self._on_crash)
                try:
                    self._tree.spawn("the deadline", self._hurry_when_asked)
                    starter = self._tree.spawn("the app", self._start)
                    await self._progress.begun.wait()
                    starter.cancel()
                    await self._shut_down()
                except BaseException:
                    self._failed = True
                    raise
                finally:
                    self._tree.cancel_all()
                    self._publish_result()
                await self._cancel_late_program()

    async def _start(self) -> None:
        await self._tree.open()
        for line in self._plan.summary() if log.isEnabledFor(logging.INFO) else ():
            log.info("%s", line)
        self._progress.has_started = True
        self._progress.start_ended.set()

    def _on_crash(self, part: Part, error: BaseException) -> None:
        self._failed = True
        if isinstance(error, KeyboardInterrupt):  # Ctrl+C, with signals=False, fell on this task
            self.error = error
            self.block.cancel()
            self._progress.hurry()
        elif self._progress.has_started or self._progress.begun.is_set():
            log_error(error, "%s failed", part.name)
            self._progress.begun.set()
        else:
            self.error = _as_start_error(part.name, error)
            self._progress.hurry()

    # Shutting down.

    async def _hurry_when_asked(self) -> None:
        await self._progress.hurried.wait()
        self._deadline.no_later_than(trio.current_time())

    async def _shut_down(self) -> None:
        settings, progress, tree = self._plan.settings, self._progress, self._tree
        tree.cancel_opening()
        stop_at = trio.current_time() + (settings.keep_accepting if progress.has_started else 0)
        if progress.signalled_at is not None:  # count from the signal, if the loop was blocked
            stop_at -= time.monotonic() - progress.signalled_at
        self._deadline.no_later_than(stop_at + settings.shutdown_timeout)
        if self.error is None:  # a failed start reports only its error
            log.info("Shutting down; work in flight has %g s to finish", settings.shutdown_timeout)
        if stop_at > trio.current_time():
            await progress.hurried.wait(stop_at - trio.current_time())

        tree.tell_services(lambda service: service.stop_intake())
        for daemon in tree.daemons:
            daemon.cancel()
        progress.stopping.set()
        if progress.signalled_at is None and self.error is None:
            progress.start_ended.set()  # after an early begin(), the block still runs

        await self._drain()
        await self._cancel_unaware_program()
        half = settings.flush_grace / 2
        await self._close(Phase(self._deadline, after=half, length=half))
        await self._flush(Phase(self._deadline, after=settings.flush_grace, length=half))

    async def _drain(self) -> None:
        progress, tree = self._progress, self._tree
        drains = tree.spawn_for_services("draining", lambda service: service.drain)
        await self._wait(lambda: self._deadline.at, [*drains, *tree.tasks, *tree.daemons])
        awaits_program = progress.cooperative and progress.start_ended.is_set()
        if awaits_program:
            await self._deadline.wait(lambda: self._deadline.at, progress.program_done.wait)

        unfinished = _in_flight(tree.tasks)
        must_interrupt = bool(_in_flight(drains)) or progress.hurried.is_set()
        if must_interrupt:
            tree.tell_services(lambda service: unfinished.extend(service.in_flight()))
        if awaits_program and not progress.program_done.is_set():
            unfinished.append(InFlight("the program, which called signal() but not drained()"))
        late = trio.current_time() - self._deadline.at
        if late > _BLOCKED_SECONDS and not progress.hurried.is_set():
            unfinished.append(InFlight(f"code that blocked the event loop {late:.1f} s past it"))
        self._report_timeout("Shutdown reached its deadline", unfinished)
        if must_interrupt:  # only now, or work on other threads would be gone from the report
            tree.tell_services(lambda service: service.interrupt())
        for part in [*drains, *tree.tasks]:
            part.cancel()

    async def _close(self, phase: Phase) -> None:
        tree = self._tree
        settling = tree.spawn_for_services("settling", lambda service: service.settle)
        await self._wait(phase.step_deadline(), [*settling, *tree.tasks, *tree.daemons])
        self._cancel_unfinished(settling)
        for part in tree.services:
            part.cancel()
        await self._wait(phase.step_deadline(), tree.services)
        await self._close_in_reverse(phase, tree.stores)
        closing = [*tree.tasks, *tree.daemons, *tree.services, *reversed(tree.stores)]
        await self._wait(phase.end, closing)
        self._cancel_unfinished(closing)
        await trio.lowlevel.checkpoint()  # what was cancelled unwinds before the flush

    async def _flush(self, phase: Phase) -> None:
        tree = self._tree
        flushing: list[Part] = []
        # A plugin whose lifespan never opened has nothing to flush with.
        if sum(part.has_started for part in tree.lifespans) == len(self._plan.lifespans):
            for flush in self._plan.flushes:
                flushing.append(tree.spawn(flush.name, flush.value))
                # In order, but a flush that hangs must not use up the others' time.
                share = (phase.end() - trio.current_time()) / (2 * len(self._plan.flushes))
                with trio.move_on_after(max(share, 0)):
                    await self._wait(phase.step_deadline(), flushing[-1:])
        await self._wait(phase.step_deadline(), flushing)
        await self._close_in_reverse(phase, tree.lifespans)
        await self._wait(phase.end, [*flushing, *tree.lifespans])
        self._cancel_unfinished([*flushing, *tree.lifespans])

    async def _close_in_reverse(self, phase: Phase, parts: list[Part]) -> None:
        for part in reversed(parts):
            part.closing.set()
            await self._wait(phase.step_deadline(), [part])

    def _publish_result(self) -> None:
        progress = self._progress
        if self._timed_out:
            progress.result = ShutdownResult.TIMEOUT
        elif self._failed or progress.has_failed:
            progress.result = ShutdownResult.FAILED
        else:
            progress.result = ShutdownResult.SUCCESS
        if self.error is None:
            log.info("Shutdown ended: %s", progress.result.name)
        for flag in (progress.stopping, progress.finished, progress.start_ended):
            flag.set()

    # Ending a program that does not end by itself.

    def _must_cancel_program(self) -> bool:
        progress = self._progress
        return self._ends_process and not progress.program_done.is_set()

    async def _cancel_unaware_program(self) -> None:
        """Cancels a program that never called `signal()`, before its database is closed."""
        progress = self._progress
        if self._must_cancel_program() and not progress.cooperative:
            self.block.cancel()
            if progress.start_ended.is_set():
                with trio.move_on_after(_PROGRAM_SECONDS):
                    await self._deadline.wait(lambda: self._deadline.at, progress.program_done.wait)

    async def _cancel_late_program(self) -> None:
        allowance = min(_PROGRAM_SECONDS, self._plan.settings.flush_grace / 2)
        if self._must_cancel_program() and not self.block.cancel_called:
            with trio.move_on_at(self._deadline.at + allowance):
                await self._progress.program_done.wait()
            if self._must_cancel_program():
                self.block.cancel()

    # Waiting for parts, and reporting those that are late.

    async def _wait(self, until: Moment, parts: Iterable[Part]) -> None:
        for part in parts:
            if not part.ended.is_set():
                await self._deadline.wait(until, part.ended.wait)

    def _cancel_unfinished(self, parts: list[Part]) -> None:
        self._report_timeout("Cleanup ran out of time", _in_flight(parts))
        for part in parts:
            part.cancel()

    def _report_timeout(self, what: str, unfinished: list[InFlight]) -> None:
        if unfinished:
            self._timed_out = True
            log.error("%s. Still running:\n%s", what, describe(unfinished))


def _in_flight(parts: list[Part]) -> list[InFlight]:
    return [InFlight(part.name, part.task) for part in parts if not part.ended.is_set()]


def _as_start_error(name: str, error: BaseException) -> BaseException:
    if isinstance(error, TrioqueueError):
        return error
    cause = error
    while isinstance(cause, BaseExceptionGroup):
        cause = cause.exceptions[0]
    wrapped = StartupError(f"{name} failed to start: {type(cause).__name__}: {cause}")
    wrapped.__cause__ = error
    return wrapped
