"""The helpers, blocking: for plain tests, Django's among them."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any

import trio

from trioqueue.app import App
from trioqueue.app.topics import Topic
from trioqueue.bridge.loops import is_on_a_loop, run_without_loop
from trioqueue.model.errors import UsageError
from trioqueue.model.job_args import JobKind
from trioqueue.model.omitted import OMITTED
from trioqueue.testing import attempts, draining, produced


def _blocking[**P, T](
    helper: Callable[P, Coroutine[Any, Any, T]], *, on_trio: bool
) -> Callable[P, T]:
    @functools.wraps(helper)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if is_on_a_loop():
            raise UsageError(
                f"testing.sync.{helper.__name__} would stall the event loop of this test; use "
                f"`await testing.{helper.__name__}(...)` here"
            )
        start = functools.partial(helper, *args, **kwargs)
        return trio.run(start) if on_trio else run_without_loop(start())

    return call


perform = _blocking(attempts.perform, on_trio=False)
deliver = _blocking(attempts.deliver, on_trio=False)
drain = _blocking(draining.drain, on_trio=True)
tick = _blocking(draining.tick, on_trio=True)


def inserted[T](app: App, kind: JobKind[T], *, conn: object = OMITTED) -> list[T]:
    return run_without_loop(produced.inserted(app, kind, conn=_or_default(app, conn)))


def published[T](topic: Topic[T], *, conn: object = OMITTED) -> list[T]:
    return run_without_loop(produced.published(topic, conn=_or_default(topic.app, conn)))


def _or_default(app: App, conn: object) -> object:
    return app.sync._default_conn() if conn is OMITTED else conn
