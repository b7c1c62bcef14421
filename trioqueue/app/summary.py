"""What a run says of itself at its start."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from trioqueue.app.declarations import HandlerSpec
from trioqueue.engine.config import WorkerConfig
from trioqueue.store.connection.url import without_secrets

if TYPE_CHECKING:
    from trioqueue.app import App


def summary(app: App, config: WorkerConfig) -> Iterator[str]:
    """The HTTP server says its own address."""
    yield f"Started on {without_secrets(app.conninfo)}, in schema {app.settings.schema}"
    kinds = defaultdict(list)
    for spec in app._declared(HandlerSpec):
        kinds[spec.kind.queue].append(spec.kind.name)
    for queue, concurrency in sorted(config.concurrency.items()):
        if queue in config.subscriptions:
            yield f"Subscription {queue}, {concurrency} at a time"
        else:
            names = ", ".join(sorted(kinds[queue])) or "only jobs that an insert sends there"
            yield f"Queue {queue}, {concurrency} at a time: {names}"
    if not kinds:
        yield "No handler is declared, so this process works no jobs"
    for periodic in config.schedules:
        yield f"Schedule {periodic.name}: {periodic.schedule}"
