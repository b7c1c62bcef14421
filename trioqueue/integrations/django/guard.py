"""Refuses the blocking ORM on trio's thread. Django's own guard sees only asyncio."""

import functools
from collections.abc import Callable
from typing import Any

import trio
from django.core.exceptions import SynchronousOnlyOperation
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.postgresql.base import DatabaseWrapper as PostgresWrapper

# Every connection, query and `atomic()` passes one of these. `ensure_connection` would not do:
# test runners swap it, and put back the one that they saw first.
_ENTRANCES = (
    (BaseDatabaseWrapper, "connect"),
    (BaseDatabaseWrapper, "cursor"),
    (BaseDatabaseWrapper, "get_autocommit"),
    (PostgresWrapper, "chunked_cursor"),  # other backends' go through `cursor`
)


@functools.cache
def refuse_orm_on_trio() -> None:
    for wrapper, name in _ENTRANCES:
        setattr(wrapper, name, _guarded(getattr(wrapper, name)))


def _guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def guarded(*arguments: Any, **keywords: Any) -> Any:
        if trio.lowlevel.in_trio_task():
            raise SynchronousOnlyOperation(
                "Django's blocking ORM cannot run on trio, whose tasks would share one connection "
                "and undo each other's writes. In a plugin, move it from the work hook to "
                "around_handler, which runs in the handler's own thread. In a handler, make that a "
                'plain def, or use the async ORM with runner="asyncio". Elsewhere, call it through '
                "trio.to_thread.run_sync"
            )
        return method(*arguments, **keywords)

    return guarded
