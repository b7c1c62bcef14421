"""Gives each task a kind of job.

A worker must know its kinds before it starts, but Django lets any module define a task at any
time. So a task that `django.setup()` imports, as it does in every process, has a kind of its own.
The others share their backend's, and the worker imports them by path.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import make_dataclass
from typing import Any

import attrs
from django.apps import apps
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask

from trioqueue.app.declarations import HandlerSpec, check_handler
from trioqueue.app.kinds import job
from trioqueue.integrations.django.discovery import installed
from trioqueue.integrations.django.tasks.calls import AnyTask, StoredCall, known_tasks
from trioqueue.integrations.django.tasks.running import FailureSignals, run_async_task, run_task
from trioqueue.model.checks import check_known, check_name
from trioqueue.model.codec import Codec
from trioqueue.model.errors import ConfigurationError
from trioqueue.model.kinds import KIND_ATTRIBUTE, Kind, kind_of
from trioqueue.model.signatures import signature_of

BACKEND_OPTIONS = ("max_attempts", "timeout", "retry", "retry_on", "tags")
_TASK_OPTIONS = (*BACKEND_OPTIONS, "unique", "key", "aliases", "plugins", "runner")

_CODEC = Codec(dict, "the task's arguments")
_SIGNALS = FailureSignals()

_kinds: dict[str, Kind] = {}
# By path, what `@task` was given for each task that has a kind of its own.
_options: dict[str, Mapping[str, Any]] = {}


def declare_shared_kinds(backend: BaseTaskBackend) -> None:
    """Their handlers also make a worker work all of the backend's `QUEUES`."""
    for is_async in False, True:
        if (name := _shared_name(backend.alias, is_async)) not in _kinds:
            check_known(backend.options, BACKEND_OPTIONS, "option", ConfigurationError)
            queues = frozenset(check_name(q, "a queue", ConfigurationError) for q in backend.queues)
            options = {"queue": min(queues, default="default"), **backend.options}
            _declare(_kind(name, inspect.Signature(), options), is_async, None, queues)


def declare_task(task: AnyTask, options: Mapping[str, Any]) -> None:
    """Called for each copy that `using()` makes too, which has no `options`."""
    path = task.module_path
    check_known(options, _TASK_OPTIONS, "option", ConfigurationError)
    if path in _options:
        if options and options != _options[path]:
            raise InvalidTask(f"{path} is already a task with other options; give each a function")
    elif not apps.ready and (options or _can_name_a_kind(path)):
        _declare_own_kind(task, {**task.get_backend().options, **options})
        _options[path] = options
    elif options:
        raise InvalidTask(
            f"{path} is defined after django.setup(), so workers would not know of its "
            f"{', '.join(options)}; move it to an installed app's tasks.py, or import it there"
        )


def args_class(task: AnyTask) -> type[dict[str, Any]]:
    """The class of the args of a job that calls `task`, in its queue and at its priority."""
    name = task.module_path
    if name not in known_tasks:
        name = _shared_name(task.backend, inspect.iscoroutinefunction(task.func))
    # Django starts the higher priority first, and we the lower.
    return _args_class(name, task.queue_name, -int(task.priority))


@functools.cache
def _args_class(name: str, queue: str, priority: int) -> type[dict[str, Any]]:
    kind = _kinds[name]
    placed = {"queue": check_name(queue, "queue_name", InvalidTask), "priority": priority}
    return type(name, (dict,), {KIND_ATTRIBUTE: attrs.evolve(kind, options=kind.options | placed)})


def _declare_own_kind(task: AnyTask, options: dict[str, Any]) -> None:
    parameters = list(signature_of(task.func).parameters.values())[task.takes_context :]
    runner = options.pop("runner", None)
    options["queue"] = task.queue_name
    kind = _kind(task.module_path, inspect.Signature(parameters), options)
    _declare(kind, inspect.iscoroutinefunction(task.func), runner, frozenset())
    known_tasks.update(dict.fromkeys([kind.name, *kind.aliases], task))


def _declare(kind: Kind, is_async: bool, runner: Any, queues: frozenset[str]) -> None:
    handler = run_async_task if is_async else run_task
    check_handler(handler, "job", runner)
    runner = runner or ("asyncio" if is_async else None)
    installed._declare([HandlerSpec(kind, handler, is_async, runner, other_queues=queues)])
    _kinds[kind.name] = kind


def _kind(name: str, signature: inspect.Signature, options: dict[str, Any]) -> Kind:
    # Django knows no retries and no timeout, so a task need not be safe under either.
    wants_retries = options.get("retry") or options.get("retry_on")
    options = {"max_attempts": None if wants_retries else 1, "timeout": None} | options
    # `key` and `unique` see the arguments by name, however they were passed.
    fields = [(parameter, Any) for parameter in signature.parameters]
    named: type = job(name, **options)(make_dataclass("Arguments", fields))
    kind = kind_of(named, ConfigurationError)

    def by_name(function: Callable[[Any], Any] | None) -> Callable[[StoredCall], Any] | None:
        def of_call(call: StoredCall) -> Any:
            assert function is not None
            bound = signature.bind(*call.get("args", ()), **call.get("kwargs", {}))
            bound.apply_defaults()
            return function(named(**bound.arguments))

        return None if function is None else of_call

    return attrs.evolve(
        kind,
        cls=dict,
        codec=_CODEC,
        key=by_name(kind.key),
        unique_key=by_name(kind.unique_key),
        plugins=(*kind.plugins, _SIGNALS),
    )


def _shared_name(alias: str, is_async: bool) -> str:
    return f"django.tasks:{alias}{':async' * is_async}"


def _can_name_a_kind(path: str) -> bool:
    try:
        check_name(path, "kind", ConfigurationError)
    except ConfigurationError:
        return False
    return True
