"""Everything that one run starts and stops."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

import attrs

from trioqueue.bridge.asyncio_loop import AsyncioLoop
from trioqueue.model.service import Service
from trioqueue.model.settings import Settings
from trioqueue.runtime.resources import Resource
from trioqueue.runtime.tasks import BackgroundTask

Opener = Callable[[], AbstractAsyncContextManager[Any]]


@attrs.frozen
class Named[T_co]:
    """A value, and what logs and errors call it."""

    name: str
    value: T_co


@attrs.frozen(kw_only=True)
class Plan:
    """What one run opens, in this order: lifespans, database, resources, services, tasks."""

    # Whose run it is. Only its identity matters here.
    app: object
    settings: Settings
    lifespans: Sequence[Named[Opener]]
    flushes: Sequence[Named[Callable[[], Awaitable[None]]]]
    database: Opener | None
    resources: Sequence[Resource[Any]]
    tasks: Sequence[BackgroundTask]
    # Called once per run, when the resources are open, with the runtime's readiness check.
    services: Callable[[Callable[[], bool]], Sequence[Service]]
    asyncio_loop: AsyncioLoop
    # For the log, once all has started: what this run works on, a line for each thing.
    summary: Callable[[], Iterable[str]]
