"""The helpers, blocking: for plain tests, Django's among them."""

import functools
from collections.abc import Callable, Coroutine
from datetime import datetime
from typing import Any, ParamSpec, TypeVar

import trio

from trioqueue.app import App
from trioqueue.app.topics import Topic
from trioqueue.bridge.loops import run_blocking
from trioqueue.model.kinds import OMITTED
from trioqueue.model.options import Inserted
from trioqueue.testing import attempts, draining, produced

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(helper: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    return functools.wraps(helper)(lambda *args, **kwargs: run_blocking(helper(*args, **kwargs)))


def _on_trio(helper: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    return functools.wraps(helper)(
        lambda *args, **kwargs: trio.run(functools.partial(helper, *args, **kwargs))
    )


perform = _blocking(attempts.perform)
deliver = _blocking(attempts.deliver)
drain = _on_trio(draining.drain)


def tick(app: App, name: str, at: datetime | None = None) -> Inserted | None:
    return trio.run(draining.tick, app, name, at)


def inserted(app: App, kind: type[T], *, conn: object = OMITTED) -> list[T]:
    return run_blocking(produced.inserted(app, kind, conn=_or_default(app, conn)))


def published(topic: Topic[T], *, conn: object = OMITTED) -> list[T]:
    return run_blocking(produced.published(topic, conn=_or_default(topic.app, conn)))


def _or_default(app: App, conn: object) -> object:
    return app.sync._default_conn() if conn is OMITTED else conn
