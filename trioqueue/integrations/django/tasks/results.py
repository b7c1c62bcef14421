"""A job, as Django's `TaskResult`."""

import builtins
import pkgutil
import re
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import datetime
from hmac import compare_digest
from typing import TYPE_CHECKING, Any

from django import tasks
from django.conf import settings
from django.tasks import DEFAULT_TASK_BACKEND_ALIAS, TaskResultStatus
from django.tasks.base import TASK_MAX_PRIORITY, TASK_MIN_PRIORITY
from django.utils import timezone

from trioqueue.integrations.django.tasks.calls import AnyTask, StoredCall, task_of
from trioqueue.model.job import Job
from trioqueue.model.records import AttemptError, JobRecord
from trioqueue.model.states import State
from trioqueue.model.tracebacks import describe

if TYPE_CHECKING:
    _TaskResult = tasks.TaskResult[..., Any]
else:
    _TaskResult = tasks.TaskResult


_STATUSES = {
    State.RUNNING: TaskResultStatus.RUNNING,
    State.COMPLETED: TaskResultStatus.SUCCESSFUL,
    State.CANCELLED: TaskResultStatus.FAILED,
    State.DISCARDED: TaskResultStatus.FAILED,
}
# A job keeps only the worker of its latest attempt.
_UNKNOWN_WORKER = "unknown"
_ID = re.compile(r"([1-9][0-9]{0,17})-[0-9a-f]+")
# Python begins an exception's description with its class, after the source line of a SyntaxError.
_CLASS = re.compile(r"^([^\W\d][\w.<>]*)(?::|$)", re.MULTILINE)
_END_OF_A_GROUP = "+" + "-" * 36


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskResult(_TaskResult):  # type: ignore[misc]  # the stubs leave out that it is frozen
    """Django's, and the way to the job behind it."""

    @property
    def job_id(self) -> int:
        """For `app.jobs`, the command line and the dashboard."""
        return int(self.id.partition("-")[0])


class TaskError(tasks.base.TaskError):
    """Django's, which cannot find a class inside another, as a model's `DoesNotExist` is."""

    __slots__ = ()

    @property
    def exception_class(self) -> type[BaseException]:
        with suppress(ImportError, AttributeError, ValueError):  # Django's own error follows
            found = pkgutil.resolve_name(self.exception_class_path)
            if isinstance(found, type) and issubclass(found, BaseException):
                return found
        return super().exception_class


def job_id_in(result_id: object) -> int | None:
    """None if no result could have this id."""
    match = _ID.fullmatch(result_id) if isinstance(result_id, str) else None
    return int(match[1]) if match else None


def has_id(job: JobRecord, result_id: str) -> bool:
    """`result_id` must have passed `job_id_in`."""
    call: Any = job.args if isinstance(job.args, dict) else {}
    return compare_digest(_id_of(job.id, call).encode(), result_id.encode())


def _id_of(job_id: int, call: StoredCall) -> str:
    return f"{job_id}-{call.get('token', '')}"


def just_enqueued(task: AnyTask, job_id: int, call: StoredCall) -> TaskResult:
    return _result(task, job_id, call, TaskResultStatus.READY, timezone.now(), None, [], [])


def of_attempt(job: Job[StoredCall]) -> TaskResult:
    """While it runs."""
    return _of_job(job, job.args, TaskResultStatus.RUNNING, job._attempt.claim.worker)


def of_record(job: JobRecord) -> TaskResult:
    status = _STATUSES.get(job.state, TaskResultStatus.READY)
    result = _of_job(job, job.args, status, job.worker_id)
    if job.result_error is not None or status is TaskResultStatus.FAILED:
        return mark_failed(result, None, job.finished_at)
    if status is TaskResultStatus.SUCCESSFUL:
        return mark_successful(result, job.result, job.finished_at)
    return result


def mark_successful(result: TaskResult, value: object, at: datetime | None) -> TaskResult:
    return _set(
        result, status=TaskResultStatus.SUCCESSFUL, finished_at=_shown(at), _return_value=value
    )


def mark_failed(result: TaskResult, error: BaseException | None, at: datetime | None) -> TaskResult:
    """`error` is one that is not yet among its errors."""
    if error is not None:
        result.errors.append(_task_error(*describe(error)))
    elif not result.errors:
        result.errors.append(_task_error("trioqueue.CancelJob: cancelled before it began", ""))
    return _set(result, status=TaskResultStatus.FAILED, finished_at=_shown(at))


def _of_job(
    job: Job[Any] | JobRecord, call: StoredCall, status: TaskResultStatus, worker: int | None
) -> TaskResult:
    workers = [_UNKNOWN_WORKER] * job.attempt
    if workers and worker:
        workers[-1] = str(worker)
    task = _as_enqueued(task_of(job.kind, call), call, job.queue, job.priority)
    started_at = job.started_at if workers else None
    return _result(task, job.id, call, status, job.created_at, started_at, job.errors, workers)


def _result(
    task: AnyTask,
    job_id: int,
    call: StoredCall,
    status: TaskResultStatus,
    enqueued_at: datetime,
    started_at: datetime | None,
    errors: list[AttemptError],
    workers: list[str],
) -> TaskResult:
    started_at = _shown(started_at)
    return TaskResult(
        task=task,
        id=_id_of(job_id, call),
        status=status,
        enqueued_at=_shown(enqueued_at),
        started_at=started_at,
        last_attempted_at=started_at,
        finished_at=None,
        args=call.get("args", []),
        kwargs=call.get("kwargs", {}),
        backend=task.backend,
        errors=[_task_error(each.error, each.traceback) for each in errors],
        worker_ids=workers,
    )


def _as_enqueued(task: AnyTask, call: StoredCall, queue: str, priority: int) -> AnyTask:
    """Not by `using()`, which would refuse a queue that has since left the settings."""
    run_after = call.get("run_after")
    changes = {
        "queue_name": queue,
        "priority": min(max(-priority, TASK_MIN_PRIORITY), TASK_MAX_PRIORITY),
        "backend": call.get("backend", DEFAULT_TASK_BACKEND_ALIAS),
        "run_after": run_after and datetime.fromisoformat(run_after),
    }
    if tuple(changes.values()) == (task.queue_name, task.priority, task.backend, task.run_after):
        return task
    values = {field.name: getattr(task, field.name) for field in fields(task)}
    copy: AnyTask = _set(object.__new__(type(task)), **values | changes)
    return copy


def _task_error(message: str, traceback: str) -> TaskError:
    """A crash, or a cancellation, is stored as a sentence with no traceback."""
    match = _CLASS.search(message)
    path = match[1] if match and (traceback or "." in match[1]) else "trioqueue.TrioqueueError"
    if traceback.endswith(f"{_END_OF_A_GROUP}\n") and not path.endswith("Group"):
        path = "ExceptionGroup"  # a group of one is described as its member
    if "." not in path:
        path = f"{'builtins' if hasattr(builtins, path) else '__main__'}.{path}"
    return TaskError(exception_class_path=path, traceback=traceback or message)


def _shown(time: datetime | None) -> datetime | None:
    if time is None or settings.USE_TZ or time.tzinfo is None:
        return time
    return timezone.make_naive(time, timezone.get_default_timezone())


def _set[T](frozen: T, **values: object) -> T:
    for name, value in values.items():
        object.__setattr__(frozen, name, value)
    return frozen
