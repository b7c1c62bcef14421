"""Resources in a child process, which opens only those that its handlers read."""

import pickle
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import Context
from functools import partial
from typing import Any

from trioqueue.bridge.loops import run_without_loop
from trioqueue.bridge.processes.values import name_in_parent, pickled
from trioqueue.model.carriers import Restorer, carriers
from trioqueue.model.current import current_apps
from trioqueue.model.errors import UsageError
from trioqueue.model.service import clean_context
from trioqueue.model.tracebacks import log_error
from trioqueue.runtime.resources import Resource

# What `testing.override` has put in place, in the worker: pickled, or None if it cannot be.
# Not a context variable: a handler's own threads must not open the real thing either.
_stand_ins: dict[Hashable, bytes | None] = {}


@contextmanager
def opening_on_demand(
    setting_up: Callable[[str], AbstractContextManager[None]],
) -> Iterator[None]:
    """In the block, reading a resource's `value` opens it, inside `setting_up`. All close after."""
    values: dict[Resource[Any], object] = {}
    # Reentrant, as one resource may read another while it opens.
    lock = threading.RLock()
    outside_jobs = clean_context()

    def value_of(resource: Resource[Any]) -> object:
        with lock:
            if (key := _key(resource)) in _stand_ins:
                values[resource] = _copy(resource, _stand_ins[key])
                del _stand_ins[key]
            elif resource not in values:
                with setting_up(f"opening {resource.name}"):
                    values[resource] = _open(resource, stack, outside_jobs)
            return values[resource]

    with ExitStack() as stack:
        Resource._on_demand = value_of
        yield


def _open(resource: Resource[Any], stack: ExitStack, outside_jobs: Context) -> object:
    manager = run_without_loop(resource._make())
    if not isinstance(manager, AbstractContextManager):
        raise UsageError(
            f"{resource.name} is an async context manager, which a child process cannot keep "
            "open; declare a blocking one for this handler, or open the client inside it"
        )
    # It outlives the job that opens it, and must close in the context that it opened in.
    context = outside_jobs.copy()
    value = context.run(manager.__enter__)

    @stack.callback
    def close() -> None:
        try:
            context.run(manager.__exit__, None, None, None)
        except Exception as error:
            log_error(error, "%s failed to close in a child process", resource.name)

    return value


def _copy(resource: Resource[Any], stand_in: bytes | None) -> object:
    if stand_in is None:
        raise UsageError(
            f"what overrides {resource.name} cannot be pickled, so it cannot go to a child "
            "process; use an instance of a class at the top level of a module, or testing.perform"
        )
    return pickle.loads(stand_in)


@contextmanager
def standing_in(app: object, values: Mapping[Resource[Any], object]) -> Iterator[None]:
    """In a worker: its children get copies of `values`, and leave the real resources shut."""

    def carry() -> Restorer | None:
        if app not in current_apps():
            return None
        return partial(_use, {_key(resource): pickled(value) for resource, value in values.items()})

    carriers.append(carry)
    try:
        yield
    finally:
        carriers.remove(carry)


def _use(stand_ins: Mapping[Hashable, bytes | None]) -> None:
    _stand_ins.update(stand_ins)


def _key(resource: Resource[Any]) -> Hashable:
    """The same in every process that imports it."""
    site = resource._site
    return resource.name, site and (name_in_parent(site.module), site.line)
