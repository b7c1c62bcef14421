"""The handlers that call tasks, and the signals of a task's start and end."""

from collections.abc import Awaitable
from functools import partial
from typing import Any

from django.tasks import TaskContext, task_backends
from django.tasks.signals import task_finished, task_started
from django.utils import timezone

from trioqueue.bridge.loops import Loop, current_loop, in_thread
from trioqueue.integrations.django.database import close_connections
from trioqueue.integrations.django.tasks import results
from trioqueue.integrations.django.tasks.calls import StoredCall, as_json
from trioqueue.integrations.django.tasks.results import TaskResult
from trioqueue.model.codec import encode_untyped
from trioqueue.model.events import Event
from trioqueue.model.job import Job
from trioqueue.model.states import State
from trioqueue.plugins.base import Plugin


def run_task(job: Job[StoredCall]) -> object:
    result = results.of_attempt(job)
    sender = _sender(result)
    task_started.send(sender, task_result=result)
    value = _succeed(job, result, _call(result))
    # Robust, because the work is done: a receiver's error must not fail or repeat it.
    task_finished.send_robust(sender, task_result=result)
    return value


async def run_async_task(job: Job[StoredCall]) -> object:
    result = results.of_attempt(job)
    sender = _sender(result)
    await task_started.asend(sender, task_result=result)
    value = _succeed(job, result, await _call(result))
    await task_finished.asend_robust(sender, task_result=result)
    return value


def _sender(result: TaskResult) -> type:
    return type(task_backends[result.backend])


def _call(result: TaskResult) -> Any:
    context = [TaskContext(task_result=result)] if result.task.takes_context else []
    return result.task.func(*context, *result.args, **result.kwargs)


def _succeed(job: Job[StoredCall], result: TaskResult, value: object) -> object:
    """A value that cannot be stored fails the task, as Django has it, but never repeats it."""
    if value is not None:
        try:
            value = as_json(value)
            encode_untyped(value, "the return value", job.app.settings.max_payload_bytes)
        except Exception:
            job._attempt.is_hopeless = True
            raise
    results.mark_successful(result, value, timezone.now())
    return value


class FailureSignals(Plugin):
    """Sends `task_finished` for a task that has failed for good.

    Its handler could not: it does not know whether a retry follows, and is not there for a
    timeout, a crash or a cancellation.
    """

    def __init__(self) -> None:
        # By job, from its last event to its `job_finalize`.
        self._errors: dict[Job[Any], BaseException] = {}

    def on_event(self, event: Event) -> None:
        if event.error is not None and event.state.is_final:
            self._errors[event.job] = event.error

    def job_finalize(self, job: Job[Any], state: State) -> Awaitable[None] | None:
        if state is State.COMPLETED:
            return None
        error, is_new_thread = self._errors.pop(job, None), current_loop() is not Loop.NONE
        return in_thread(partial(_send_failure, job, error, closes=is_new_thread))


def _send_failure(job: Job[StoredCall], error: BaseException | None, *, closes: bool) -> None:
    result = results.mark_failed(results.of_attempt(job), error, timezone.now())
    send = partial(task_finished.send_robust, _sender(result), task_result=result)
    try:
        if error is None:
            send()
            return
        traceback = error.__traceback__
        try:
            raise error
        except BaseException:  # receivers read `sys.exc_info()`
            error.with_traceback(traceback)
            send()
    finally:
        if closes:
            close_connections()
