"""Job counts, durations and queue depth for Prometheus."""

import logging
import math
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from itertools import accumulate
from typing import Any

from trioqueue import App, ConfigurationError, Event, EventType, Metric, Plugin, QueueStats, State
from trioqueue.bridge.loops import give_up_after, in_thread
from trioqueue.model.checks import check_int
from trioqueue.model.current import current_apps
from trioqueue.model.errors import needs_extra

with needs_extra("prometheus"):
    import prometheus_client
    from prometheus_client import core
    from prometheus_client.utils import floatToGoString

logger = logging.getLogger("trioqueue")

BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600)
# Stands for every queue and kind past `max_series`. No real one can have this name.
OTHER = "(other)"

_STATS_SECONDS = 3.0
_STARTED = EventType.STARTED
_OUTCOMES = [outcome for outcome in EventType if outcome is not _STARTED]


class _Series:
    """The counts and the histogram of one set of labels.

    Plain numbers: the client's own metrics take a lock for each, which costs more than a job.
    """

    __slots__ = ("buckets", "outcomes", "seconds")

    def __init__(self, bounds: int) -> None:
        # From zero, so that `increase()` sees the first failure.
        self.outcomes = dict.fromkeys(_OUTCOMES, 0)
        self.buckets = [0] * bounds
        self.seconds = 0.0


class Prometheus(Plugin):
    """Serves its metrics, and those of `registry`, at `path` on the app's HTTP server.

    With `path=None` it opens no port: mount `asgi` in a server of your own, or call `render`.
    """

    def __init__(
        self,
        path: str | None = "/metrics",
        *,
        registry: prometheus_client.CollectorRegistry | None = prometheus_client.REGISTRY,
        buckets: Iterable[float] = BUCKETS,
        max_series: int = 500,
    ) -> None:
        self.routes = {} if path is None else {path: self.asgi}
        self._registry = registry
        self._bounds = sorted({*map(float, buckets), math.inf})
        self._max_series = check_int(max_series, "max_series", ConfigurationError)
        self._jobs: dict[tuple[str, str], _Series] = {}
        self._fetches: dict[tuple[str], _Series] = defaultdict(self._new_series)
        self._crashes: dict[str, float] = {}
        self._running: list[App] = []

    @property
    def _app(self) -> App | None:
        """The running app that serves this scrape, or else the latest."""
        running = self._running[::-1]
        return next((app for app in (*current_apps(), *running) if app in running), None)

    @asynccontextmanager
    async def lifespan(self, app: App) -> AsyncIterator[None]:
        self._running.append(app)
        try:
            yield
        finally:
            self._running.remove(app)

    def on_event(self, event: Event) -> None:
        if event.type is _STARTED:
            return
        labels = event.job.queue, event.job.kind
        series = self._jobs.get(labels) or self._add_series(labels)
        series.outcomes[event.type] += 1
        if event.duration is not None:
            series.buckets[bisect_left(self._bounds, event.duration)] += 1
            series.seconds += event.duration

    def on_metric(self, metric: Metric) -> None:
        if metric.name == "fetch.duration":
            series = self._fetches[(metric.queue or "",)]
            series.buckets[bisect_left(self._bounds, metric.value)] += 1
            series.seconds += metric.value
        elif metric.name == "job.crashes":
            # A worker rescues the jobs of any queue, so these labels need a bound too.
            queue = metric.queue or ""
            if queue not in self._crashes and len(self._crashes) >= self._max_series:
                queue = OTHER
            self._crashes[queue] = self._crashes.get(queue, 0) + metric.value

    async def render(self) -> bytes:
        """Every metric, in Prometheus's text format."""
        families = list(self._process_families())
        if self._app is not None and self._app.settings.database:
            families += await self._database_families(self._app)
        # In a thread, because the registry's collectors may block.
        return await in_thread(lambda: self._encode(families))

    async def asgi(self, scope: Any, receive: Any, send: Callable[[Any], Awaitable[None]]) -> None:
        """An ASGI app that answers every request with `render()`."""
        body = await self.render()
        headers = [
            (b"content-type", b"text/plain; version=0.0.4; charset=utf-8"),
            (b"content-length", b"%d" % len(body)),
        ]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def _new_series(self) -> _Series:
        return _Series(len(self._bounds))

    def _add_series(self, labels: tuple[str, str]) -> _Series:
        if len(self._jobs) >= self._max_series:
            labels = OTHER, OTHER
        return self._jobs.get(labels) or self._jobs.setdefault(labels, self._new_series())

    def _encode(self, families: Sequence[core.Metric]) -> bytes:
        text = prometheus_client.generate_latest(_Collected(families))
        return text + (prometheus_client.generate_latest(self._registry) if self._registry else b"")

    def _process_families(self) -> Iterator[core.Metric]:
        jobs = dict(self._jobs)
        counts = core.CounterMetricFamily(
            "trioqueue_jobs", "Outcomes stored.", labels=["queue", "kind", "outcome"]
        )
        for labels, series in jobs.items():
            for outcome, count in series.outcomes.items():
                counts.add_metric([*labels, outcome.value], count)
        crashes = core.CounterMetricFamily(
            "trioqueue_job_crashes", "Jobs rescued from a process that died.", labels=["queue"]
        )
        # From zero for the queues that are worked here, so that `increase()` sees the first crash.
        for queue, rescued in (
            {queue: 0 for (queue,) in list(self._fetches)} | self._crashes
        ).items():
            crashes.add_metric([queue], rescued)
        for family in [
            counts,
            crashes,
            self._histogram("job", "How long attempts ran.", ["queue", "kind"], jobs),
            self._histogram("fetch", "How long fetches took.", ["queue"], dict(self._fetches)),
        ]:
            # Processes that share a port answer in turn, and their counters must not be mixed.
            if self._app is not None and str(self._app.settings.listen_addr).startswith("fd:"):
                for sample in family.samples:
                    sample.labels["pid"] = str(os.getpid())
            yield family

    def _histogram(
        self, subject: str, help: str, names: list[str], by_labels: dict[Any, _Series]
    ) -> core.Metric:
        name = f"trioqueue_{subject}_duration_seconds"
        family = core.HistogramMetricFamily(name, help, labels=names)
        bounds = [floatToGoString(bound) for bound in self._bounds]  # type: ignore[no-untyped-call]
        for labels, series in by_labels.items():
            buckets = list(zip(bounds, accumulate(series.buckets), strict=True))
            family.add_metric(labels, buckets, series.seconds)
        return family

    async def _database_families(self, app: App) -> list[core.Metric]:
        name, help = "trioqueue_database_up", "Whether this scrape could read the queues."
        try:
            async with give_up_after(_STATS_SECONDS):
                stats = await app.queues.stats()
        except Exception as error:
            # An outage is when the other metrics are needed most.
            logger.warning("/metrics has no queue depth: %s: %s", type(error).__name__, error)
            return [core.GaugeMetricFamily(name, help, 0)]
        return [core.GaugeMetricFamily(name, help, 1), *_queue_families(stats, self._max_series)]


class _Collected:
    """Metrics that are already made, as the collector that the client's encoder takes."""

    def __init__(self, families: Sequence[core.Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[core.Metric]:
        return self._families


def _queue_families(stats: dict[str, QueueStats], most: int) -> list[core.Metric]:
    groups: dict[str, list[QueueStats]] = defaultdict(list)
    for index, name in enumerate(sorted(stats)):
        groups[name if index < most else OTHER].append(stats[name])

    def gauge(name: str, help: str, *labels: str) -> core.GaugeMetricFamily:
        return core.GaugeMetricFamily(f"trioqueue_queue_{name}", help, labels=["queue", *labels])

    depth = gauge("jobs", "Jobs in the database.", "state")
    age = gauge("oldest_due_age_seconds", "How long the oldest due job has waited.")
    unhandled = gauge("unhandled_jobs", "Due jobs that no live process can run.")
    paused = gauge("paused", "Whether the queue is paused.")
    for name, queues in groups.items():
        for state in State:
            depth.add_metric([name, state.value], sum(getattr(queue, state) for queue in queues))
        age.add_metric([name], max(queue.oldest_due_age or 0 for queue in queues))
        unhandled.add_metric([name], sum(sum(queue.unhandled.values()) for queue in queues))
        paused.add_metric([name], any(queue.paused for queue in queues))
    return [depth, age, unhandled, paused]
