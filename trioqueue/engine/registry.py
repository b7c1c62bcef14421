"""What an app has declared: its handlers, with all that is resolved once for each kind."""

from collections.abc import Callable
from typing import Any

import attrs

from trioqueue.model.job import Job
from trioqueue.model.kinds import Kind
from trioqueue.model.retry import RetryPolicy
from trioqueue.model.settings import Settings
from trioqueue.plugins.around import surround
from trioqueue.plugins.stack import Stack
from trioqueue.plugins.work import WorkChain

_WORK_POINTS = ("work", "work_begin", "work_end")


@attrs.frozen(eq=False, kw_only=True)
class Handler:
    """The function that works a kind, and the app's defaults filled in round it."""

    kind: Kind
    # Inside the plugins' `around_handler`, which a runner thus takes along.
    function: Callable[[Job[Any]], Any]
    is_async: bool
    # The name of the `Runner` that calls it.
    runner: str
    timeout: float
    retry: RetryPolicy | None
    plugins: Stack
    # None if no plugin takes part in its attempts, and it has no `retry_on`.
    chain: WorkChain | None


class Registry:
    """An app's settings, plugins and handlers. It does not change while the app runs."""

    def __init__(self, settings: Settings, plugins: Stack, retry: RetryPolicy | None) -> None:
        self.settings = settings
        self.plugins = plugins
        # By the name of a kind, or one of its aliases.
        self.handlers: dict[str, Handler] = {}
        self._retry = retry

    def resolve(
        self, kind: Kind, function: Callable[[Job[Any]], Any], runner: str, *, is_async: bool
    ) -> Handler:
        """Raises for the mistakes of the kind's plugins."""
        plugins = self.plugins_for(kind)
        # Only a chain tells the handler's own errors from all others, which `retry_on` needs.
        needs_chain = plugins.uses(*_WORK_POINTS) or kind.retry_on is not None
        return Handler(
            kind=kind,
            function=surround(function, plugins["around_handler"], is_async=is_async),
            is_async=is_async,
            runner=runner,
            timeout=kind.timeout or self.settings.job_timeout,
            retry=kind.retry or self._retry,
            plugins=plugins,
            chain=WorkChain(plugins) if needs_chain else None,
        )

    def add(self, handler: Handler) -> None:
        self.handlers |= dict.fromkeys([handler.kind.name, *handler.kind.aliases], handler)

    def plugins_for(self, kind: Kind) -> Stack:
        return self.plugins.then(Stack.of(kind.plugins)) if kind.plugins else self.plugins

    def plugins_by_name(self, kind: str) -> Stack:
        handler = self.handlers.get(kind)
        return self.plugins if handler is None else handler.plugins
