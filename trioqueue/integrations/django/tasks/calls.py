"""How one call of a task is stored as a job's args, and how a worker finds the task again."""

import json
import secrets
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from django.tasks import DEFAULT_TASK_BACKEND_ALIAS, Task
from django.tasks.exceptions import InvalidTask
from django.utils.json import normalize_json
from django.utils.module_loading import import_string

if TYPE_CHECKING:
    AnyTask = Task[..., Any]
else:
    AnyTask = Task  # it is generic only in the stubs

#: By the name of its kind, or an alias, each task that has a kind of its own.
known_tasks: dict[str, AnyTask] = {}


class StoredCall(TypedDict, total=False):
    """A job's args. What is empty or has its default is left out."""

    args: list[Any]
    kwargs: dict[str, Any]
    # The task's path, if the kind is shared.
    task: str
    backend: str
    run_after: str
    # Part of the result's id. Other backends' ids cannot be guessed, and views may rely on that.
    token: str


def stored_call(task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]) -> StoredCall:
    call = StoredCall()
    if task.module_path not in known_tasks:
        call["task"] = task.module_path
    if args:
        call["args"] = as_json(args)
    if kwargs:
        call["kwargs"] = as_json(kwargs)
    if task.backend != DEFAULT_TASK_BACKEND_ALIAS:
        call["backend"] = task.backend
    if task.run_after is not None:
        call["run_after"] = task.run_after.isoformat()
    call["token"] = secrets.token_hex(10)
    return call


def as_json(value: object) -> Any:
    """As it will be read back: tuples become lists, and keys strings. Raises as Django does."""
    return json.loads(json.dumps(normalize_json(value)))


def task_of(kind: str, call: StoredCall) -> AnyTask:
    """As it was defined. Raises `ImportError` or `InvalidTask` if it is gone."""
    path = call.get("task", kind)
    task = known_tasks.get(path) or import_string(path)
    if not isinstance(task, Task):
        raise InvalidTask(f"{path} is not a task; put @task directly above the function")
    return task
