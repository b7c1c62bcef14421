"""A handler, bound to all that is resolved once per kind."""

from collections.abc import Awaitable, Callable
from typing import Any

import attrs

from trioqueue.model.job import Job
from trioqueue.model.kinds import Kind
from trioqueue.model.retry import RetryPolicy
from trioqueue.plugins.stack import Stack
from trioqueue.plugins.work import WorkChain

WORK_POINTS = ("work", "work_begin", "work_end")


@attrs.frozen(eq=False, kw_only=True)
class Handler:
    kind: Kind
    # Awaited on trio, whichever runner lies behind it.
    function: Callable[[Job[Any]], Awaitable[object]]
    needs_thread: bool
    timeout: float
    retry: RetryPolicy | None
    plugins: Stack
    chain: WorkChain | None = attrs.field()

    @chain.default
    def _chain(self) -> WorkChain | None:
        return WorkChain(self.plugins) if self.plugins.uses(*WORK_POINTS) else None
