"""What `django.tasks` calls: the backend, and the class of its tasks."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Any

from django import tasks
from django.apps import apps
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone

from trioqueue.integrations.django.discovery import project_app
from trioqueue.integrations.django.tasks import kinds, results
from trioqueue.integrations.django.tasks.calls import AnyTask, stored_call
from trioqueue.integrations.django.tasks.results import TaskResult
from trioqueue.model.errors import ConfigurationError, JobNotFound
from trioqueue.model.records import JobRecord

_DJANGOS_FIELDS = frozenset(field.name for field in fields(tasks.Task))


class Task(AnyTask):
    """What `@task` makes on a `TaskBackend`. Raises `InvalidTask` for a wrong option."""

    __slots__ = ()

    def __init__(self, **arguments: Any) -> None:
        options = {name: arguments.pop(name) for name in sorted(arguments.keys() - _DJANGOS_FIELDS)}
        super().__init__(**arguments)
        try:
            kinds.declare_task(self, options)
        except ConfigurationError as error:
            raise InvalidTask(f"{self.module_path}: {error}") from None

    def args(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """One call, as a job's args: for `app.periodic`, `insert_many` and the test kit.

        Its job has this task's queue and priority. No `task_enqueued` is sent for it.
        """
        if self.run_after is not None:
            raise InvalidTask("args() cannot carry run_after; give the insert run_at= instead")
        if not isinstance(self.get_backend(), TaskBackend):
            raise InvalidTask(f"args() needs a trioqueue backend, and {self.backend!r} is not one")
        return _job_args(self, args, kwargs)


class TaskBackend(BaseTaskBackend):
    """Stores tasks as jobs of the app in `TRIOQUEUE_APP`, which `manage.py trioqueue run` works.

    Its `OPTIONS` are defaults for all its tasks: `max_attempts`, `timeout`, `retry`, `retry_on`
    and `tags`. Without them, a task has one attempt and no timeout. Making one needs no database.
    """

    task_class = Task
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        try:
            kinds.declare_shared_kinds(self)
        except ConfigurationError as error:
            raise ImproperlyConfigured(f"TASKS[{alias!r}]: {error}") from None

    def enqueue(  # type: ignore[override]  # its result is not generic
        self, task: AnyTask, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> TaskResult:
        """Insert a job on Django's connection, and so in its `atomic()` block, if one is open.

        A unique task that is already waiting gives that one's result. Raises `TypeError` for an
        argument that is not JSON, and `InvalidJob` for one that cannot be stored.
        """
        self.validate_task(task)
        call: Any = _job_args(task, args, kwargs)
        run_at = task.run_after
        if run_at is not None and timezone.is_naive(run_at):
            run_at = timezone.make_aware(run_at, timezone.get_default_timezone())
        inserted = project_app().sync.insert(call, run_at=run_at)
        if inserted.duplicate and (job := _find_job(inserted.id)) is not None:
            return results.of_record(job)
        result = results.just_enqueued(task, inserted.id, call)
        if not (inserted.duplicate or inserted.skipped):
            task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult:
        """Raises `TaskResultDoesNotExist` for an unknown id, or a job that has been pruned."""
        job_id = results.job_id_in(result_id)
        job = None if job_id is None else _find_job(job_id)
        if job is not None and results.has_id(job, result_id):
            with suppress(ImportError, InvalidTask):  # the task has since been removed
                return results.of_record(job)
        raise TaskResultDoesNotExist(result_id)

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        """For `manage.py check`."""
        if apps.is_installed("trioqueue.integrations.django"):
            return []
        message = f"TASKS[{self.alias!r}] needs trioqueue's schema and its worker."
        hint = 'Add "trioqueue.integrations.django" to INSTALLED_APPS.'
        return [checks.Error(message, hint=hint, id="trioqueue.E002")]


def _job_args(task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return kinds.args_class(task)(stored_call(task, args, kwargs))


def _find_job(id: int) -> JobRecord | None:
    app = project_app()
    try:
        return app.sync.jobs.get(id, conn=connections[app.using])
    except JobNotFound:
        return None
