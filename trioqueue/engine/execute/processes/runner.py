"""The pool of child processes, as a `Runner`."""

import logging
from contextvars import copy_context
from typing import Any, cast

import trio

from trioqueue.bridge.processes.cores import usable_cores
from trioqueue.bridge.processes.errors import unpack_error
from trioqueue.bridge.processes.kept import END_SECONDS
from trioqueue.bridge.processes.variables import VariablePacker
from trioqueue.engine.execute.processes import messages
from trioqueue.engine.execute.processes.child import Call, Child, ChildProgram, Mirror
from trioqueue.engine.execute.runners import Function
from trioqueue.engine.execute.slot import CancelReason, Slot
from trioqueue.model.app_type import App
from trioqueue.model.attempt import Attempt
from trioqueue.model.carriers import carriers
from trioqueue.model.job import Job
from trioqueue.model.outcomes import EncodedResult
from trioqueue.model.service import job_clock
from trioqueue.model.tracebacks import log_error, start_at_users_code
from trioqueue.plugins.work import holds_cancellation

logger = logging.getLogger("trioqueue")

# From asking a handler to stop, to killing it.
_GRACE_SECONDS = 1.0
_NOT_CLOSED = (
    "a child process with no job did not exit cleanly within flush_grace; look for a resource that "
    "is slow to close, or a thread that a handler left running"
)


class ProcessRunner:
    """Sends each job to an idle child, or starts one. The child finds the handler by its kind.

    A child whose job was stopped is never used again, and the attempt ends only once it and all
    that it started have gone. So nothing of one attempt runs beside the next.
    """

    def __init__(self, app: App, program: ChildProgram) -> None:
        settings = app.settings
        self._limits = settings.process_pool
        self.capacity = self._limits.size or usable_cores()
        self._exit_seconds = settings.flush_grace
        self._program = program
        self._shutdown = app.shutdown
        self._variables = VariablePacker()
        self._children: set[Child] = set()
        self._idle: list[Child] = []
        # Those that have been asked to exit, with no job.
        self._retiring: set[Child] = set()
        self._is_shutting_down = False

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        """Owns the children. Cancelling it kills them."""
        async with trio.open_nursery() as self._nursery:
            self._context = copy_context()
            task_status.started()
            await self._shutdown.signal()
            self._is_shutting_down = True
            for child in self._children:
                child.tell(messages.SHUTTING_DOWN)
            await trio.sleep_forever()

    async def close(self) -> None:
        """Once no job is running: lets the children close their resources and exit."""
        while self._idle:
            self._retire(self._idle.pop())
        for child in tuple(self._children):
            await child.ended.wait()

    def cancel(self) -> None:
        """No handler is ever left behind."""

    async def call(self, function: Function, job: Job[Any], attempt: Attempt) -> object:
        slot = cast(Slot, job_clock.get())
        run = messages.Run(
            attempt,
            job._replaced_args,
            job._metadata,
            {} if slot.route.handler.chain is None else self._variables.pack(copy_context()),
            [restorer for carrier in carriers if (restorer := carrier()) is not None],
        )
        while True:
            await trio.lowlevel.checkpoint_if_cancelled()
            child, call = self._take_child(), Call(Mirror(slot, self._nursery))
            try:
                await child.work(call, run)
                if call.answer is not None and call.answer.has_leftovers:
                    child.dismiss(_GRACE_SECONDS)
                    await child.ended.wait()
            except trio.Cancelled as cancelled:
                await self._stop(child, call, slot)
                if call.answer is None:
                    raise cancelled from self._killed(child, call, slot)
                return _outcome(call.answer, attempt, cancelled)
            finally:
                if call.answer is None:
                    attempt.is_completing |= call.is_completing
                call.mirror.leave_all()
                self._give_back(child, call)
            if call.answer is not None:
                return _outcome(call.answer, attempt)
            if not child.died_while_idle:
                raise child.failure()

    def _take_child(self) -> Child:
        while self._idle:
            if (child := self._idle.pop()).is_usable:
                return child
        child = Child(self._program, self._limits, self._shutdown.begin)
        if self._is_shutting_down:
            child.tell(messages.SHUTTING_DOWN)
        self._children.add(child)
        # It outlives this job, so it must not keep this job's context.
        self._context.run(self._nursery.start_soon, self._keep, child)
        return child

    async def _keep(self, child: Child) -> None:
        try:
            await child.run()
        finally:
            self._children.remove(child)
            if child in self._retiring and not child.exited_cleanly:
                _warn(child.failure("it was ended here"), _NOT_CLOSED)
            self._retiring.discard(child)
        if child in self._idle:
            self._idle.remove(child)
            logger.warning("an idle child process has ended: it %s", child.how_it_ended)

    def _give_back(self, child: Child, call: Call) -> None:
        if call.answer is None or not child.is_usable:
            child.dismiss(0)
        elif child.jobs == self._limits.max_jobs or child.has_leaked:
            self._retire(child)
        else:
            self._idle.append(child)

    def _retire(self, child: Child) -> None:
        self._retiring.add(child)
        child.dismiss(self._exit_seconds)

    async def _stop(self, child: Child, call: Call, slot: Slot) -> None:
        # At the shutdown's deadline, or with the lease lost, there is no time left to give.
        has_grace = call.was_sent and slot.cancel_reason is not CancelReason.INTERRUPTED
        if has_grace:
            child.tell(messages.STOP_JOB)
        child.dismiss(_GRACE_SECONDS if has_grace else 0)
        with trio.move_on_after(_GRACE_SECONDS + END_SECONDS, shield=True):
            await child.ended.wait()

    def _killed(self, child: Child, call: Call, slot: Slot) -> BaseException:
        """Shows where it was. An interruption stores no error, so that is logged."""
        where = child.failure("the job's process was killed here")
        if slot.cancel_reason is CancelReason.INTERRUPTED and call.was_sent and slot.attempt:
            message = "job %d (%s) was interrupted, so its process was killed"
            _warn(where, message, slot.attempt.id, slot.attempt.kind)
        return where


def _warn(where: BaseException, message: str, *args: object) -> None:
    start_at_users_code(where)
    log_error(where, message, *args, level=logging.WARNING)


def _outcome(
    answer: messages.Ended, attempt: Attempt, cancelled: trio.Cancelled | None = None
) -> EncodedResult | None:
    """As for any handler, one that was asked to stop but finished its work has completed."""
    attempt.is_completing |= answer.is_completing
    attempt.is_hopeless |= answer.is_hopeless
    if answer.error is None:
        return None if answer.result is None else EncodedResult(answer.result)
    error = unpack_error(answer.error)
    if cancelled is not None and holds_cancellation(error):
        raise cancelled from error
    raise error
