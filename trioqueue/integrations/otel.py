"""OpenTelemetry spans and metrics, by the messaging conventions."""

import atexit
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from time import perf_counter
from typing import Any

import attrs
import trio

from trioqueue import CancelJob, InsertBatch, InsertParams, Job, Metric, Plugin, Snooze
from trioqueue.bridge.loops import in_thread
from trioqueue.model.carriers import Restorer, carriers
from trioqueue.model.errors import needs_extra, sole_leaf
from trioqueue.plugins.work import holds_cancellation

with needs_extra("otel"):
    from opentelemetry import context, metrics, propagate, trace
    from opentelemetry.baggage.propagation import W3CBaggagePropagator
    from opentelemetry.propagators.composite import CompositePropagator
    from opentelemetry.propagators.textmap import TextMapPropagator
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

#: The key of a job's metadata that carries its trace, as in `{"otel": {"traceparent": ...}}`.
METADATA_KEY = "otel"

# The conventions' own, and three more for long jobs.
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60, 300)
# A flush that takes longer than this has met a collector that is down.
_PROMPT_SECONDS = 1.0
_BETWEEN_PROCESSES = CompositePropagator([TraceContextTextMapPropagator(), W3CBaggagePropagator()])

Attributes = dict[str, str | int | bool]


@attrs.frozen
class _Operation:
    """The name and attributes that the spans of one kind of work share."""

    span_name: str
    # Few enough in their values to label metrics with.
    attributes: Attributes


class OpenTelemetry(Plugin):
    """Traces each insert and each attempt. The providers and propagator default to the global ones.

    An attempt's span is a child of its insert's; with `continue_trace=False` it starts a trace of
    its own. Either way it links to the insert.
    """

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        propagator: TextMapPropagator | None = None,
        continue_trace: bool = True,
    ) -> None:
        self._tracer_provider = tracer_provider
        self._meter_provider = meter_provider
        self._propagator = propagator
        self._continue_trace = continue_trace
        self._tracer = trace.get_tracer("trioqueue", tracer_provider=tracer_provider)
        meter = metrics.get_meter("trioqueue", meter_provider=meter_provider)
        self._sent = meter.create_counter(
            "messaging.client.sent.messages", "{message}", "Jobs and messages sent."
        )
        self._consumed = meter.create_counter(
            "messaging.client.consumed.messages", "{message}", "Attempts started."
        )
        self._crashes = meter.create_counter(
            "trioqueue.job.crashes", "{job}", "Jobs rescued from a process that died."
        )
        self._client_duration = _histogram(
            meter, "messaging.client.operation.duration", "How long inserts and fetches took."
        )
        self._process_duration = _histogram(
            meter, "messaging.process.duration", "How long attempts ran."
        )
        self._processing: dict[tuple[str, str], _Operation] = {}

    @asynccontextmanager
    async def insert_many(self, batch: InsertBatch) -> AsyncIterator[None]:
        operation, count = _sending(batch.params), len(batch.params)
        attributes = operation.attributes
        span = self._tracer.start_span(
            operation.span_name, kind=trace.SpanKind.PRODUCER, attributes=attributes
        )
        token = context.attach(trace.set_span_in_context(span))
        began = perf_counter()
        try:
            self._inject(batch)
            yield
            if count == 1 and not batch.results[0].skipped:
                span.set_attribute("messaging.message.id", str(batch.results[0].id))
        except BaseException as error:
            attributes = attributes | _record(span, error)
            raise
        finally:
            if count > 1:
                span.set_attribute("messaging.batch.message_count", count)
            self._client_duration.record(perf_counter() - began, attributes)
            unsent = sum(result.skipped or result.duplicate for result in batch.results)
            self._sent.add(count - unsent, attributes)
            context.detach(token)
            span.end()

    @asynccontextmanager
    async def work(self, job: Job[Any]) -> AsyncIterator[None]:
        if (operation := self._processing.get((job.queue, job.kind))) is None:
            operation = self._processing[job.queue, job.kind] = _processing(job)
        attributes = operation.attributes
        span, current = self._start_process_span(job, operation)
        token = context.attach(current)
        self._consumed.add(1, attributes, current)
        began = perf_counter()
        try:
            yield
        except BaseException as error:
            attributes = attributes | _record(span, error)
            raise
        finally:
            self._process_duration.record(perf_counter() - began, attributes, current)
            context.detach(token)
            span.end()

    def on_metric(self, metric: Metric) -> None:
        if metric.name == "fetch.duration":
            fetching = _operation("fetch", "receive", metric.queue)
            self._client_duration.record(metric.value, fetching.attributes)
        elif metric.name == "job.crashes":
            queue = metric.queue or ""
            self._crashes.add(
                metric.value, {"messaging.system": "trioqueue", "messaging.destination.name": queue}
            )

    async def flush(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_flush, self._tracer_provider or trace.get_tracer_provider())
            nursery.start_soon(_flush, self._meter_provider or metrics.get_meter_provider())

    def _inject(self, batch: InsertBatch) -> None:
        carrier: dict[str, str] = {}
        (self._propagator or propagate.get_global_textmap()).inject(carrier)
        if carrier:
            for params in batch.params:
                params.metadata[METADATA_KEY] = carrier

    def _start_process_span(
        self, job: Job[Any], operation: _Operation
    ) -> tuple[trace.Span, context.Context]:
        parent, links = None, []
        # Any producer may have written it, so its shape is not taken for granted.
        if isinstance(carrier := job.metadata.get(METADATA_KEY), dict):
            fields = {name: text for name, text in carrier.items() if isinstance(text, str)}
            parent = (self._propagator or propagate.get_global_textmap()).extract(fields)
            if (creation := trace.get_current_span(parent).get_span_context()).is_valid:
                links.append(trace.Link(creation))
            if not self._continue_trace:
                parent = trace.set_span_in_context(trace.INVALID_SPAN, parent)
        attributes: Attributes = {
            **operation.attributes,
            "messaging.message.id": str(job.message_id or job.id),
            "trioqueue.job.id": job.id,
            "trioqueue.job.attempt": job.attempt,
        }
        span = self._tracer.start_span(
            operation.span_name, parent, trace.SpanKind.CONSUMER, attributes, links
        )
        return span, trace.set_span_in_context(span, parent)


def _carry_trace() -> Restorer | None:
    """So that the spans and inserts of a handler in a child process continue the attempt's."""
    fields: dict[str, str] = {}
    _BETWEEN_PROCESSES.inject(fields)
    return partial(_continue_trace, fields) if fields else None


def _continue_trace(fields: dict[str, str]) -> None:
    context.attach(_BETWEEN_PROCESSES.extract(fields))


carriers.append(_carry_trace)


def _histogram(meter: metrics.Meter, name: str, description: str) -> metrics.Histogram:
    return meter.create_histogram(
        name, "s", description, explicit_bucket_boundaries_advisory=_BUCKETS
    )


def _operation(name: str, type: str, destination: str | None) -> _Operation:
    attributes: Attributes = {
        "messaging.system": "trioqueue",
        "messaging.operation.name": name,
        "messaging.operation.type": type,
    }
    if destination is None:
        return _Operation(name, attributes)
    attributes["messaging.destination.name"] = destination
    return _Operation(f"{name} {destination}", attributes)


def _sending(batch: tuple[InsertParams, ...]) -> _Operation:
    """Names a queue or a kind only if the whole batch shares it."""
    first = batch[0]
    queue = first.queue if all(params.queue == first.queue for params in batch) else None
    operation = _operation("send" if first.topic is None else "publish", "send", queue)
    if first.topic is None and all(params.kind == first.kind for params in batch):
        operation.attributes["trioqueue.job.kind"] = first.kind
    return operation


def _processing(job: Job[Any]) -> _Operation:
    if job.message_id is None:
        operation = _operation("process", "process", job.queue)
        operation.attributes["trioqueue.job.kind"] = job.kind
    else:
        subscription, _, topic = job.kind.partition("@")
        operation = _operation("process", "process", topic)
        operation.attributes["messaging.destination.subscription.name"] = subscription
    return operation


def _record(span: trace.Span, error: BaseException) -> Attributes:
    """Marks the span, and returns what the metrics add to their attributes."""
    leaf = sole_leaf(error)
    if holds_cancellation(error):
        added: Attributes = {"trioqueue.outcome": "interrupted"}
    elif isinstance(leaf, Snooze | CancelJob):
        added = {"trioqueue.outcome": "snoozed" if isinstance(leaf, Snooze) else "cancelled"}
    else:
        module, name = type(leaf).__module__, type(leaf).__qualname__
        added = {"error.type": name if module == "builtins" else f"{module}.{name}"}
        span.record_exception(error)
        span.set_status(trace.StatusCode.ERROR, name)
    span.set_attributes(added)
    return added


async def _flush(provider: Any) -> None:
    if not hasattr(provider, "force_flush"):  # no SDK is set up
        return
    began, was_prompt = perf_counter(), False
    try:
        # It ignores its own timeout, so only an abandoned thread keeps to the grace.
        await in_thread(provider.force_flush)
        was_prompt = perf_counter() - began < _PROMPT_SECONDS
    finally:
        if not was_prompt:
            # The SDK's own exit hook would wait for the same collector all over again.
            atexit.unregister(provider.shutdown)
