"""Spans and metrics, read from the SDK's memory."""

from datetime import timedelta

import attrs
import pytest
import trio
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import trioqueue
from support.apps import Work, at_once, finish, finish_all, kind, until
from support.crashing import crash_in_a_job
from support.plugins import handle
from trioqueue.integrations.otel import OpenTelemetry


class Telemetry:
    def __init__(self):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        self._traces = TracerProvider(shutdown_on_exit=False)
        self._traces.add_span_processor(SimpleSpanProcessor(self._exporter))
        self._meters = MeterProvider([self._reader], shutdown_on_exit=False)
        self.span = self._traces.get_tracer("test").start_as_current_span

    def plugin(self, **options):
        return OpenTelemetry(tracer_provider=self._traces, meter_provider=self._meters, **options)

    def spans(self, name):
        return [span for span in self._exporter.get_finished_spans() if span.name == name]

    def points(self, name):
        [scope] = self._reader.get_metrics_data().resource_metrics[0].scope_metrics
        return next(metric.data.data_points for metric in scope.metrics if metric.name == name)


@pytest.fixture
def telemetry():
    return Telemetry()


@pytest.mark.parametrize("style", ["trio", "asyncio", "def"])
async def test_one_trace_runs_from_the_producer_into_the_handler(make_app, telemetry, style):
    def blocking(job):
        with telemetry.span("inside"):
            return baggage.get_baggage("tenant")

    async def handler(job):
        return blocking(job)

    app = make_app(plugins=[telemetry.plugin()])
    if style == "def":
        handle(app, Work, blocking)
    else:
        handle(app, Work, handler, runner=style)
    async with app.running(signals=False):
        token = context.attach(baggage.set_baggage("tenant", "acme"))
        with telemetry.span("request"):
            job = await finish(app, Work(), metadata={"baggage": "two bags"})
        context.detach(token)

    names = "request", "send default", "process default", "inside"
    [request], [send], [process], [inside] = map(telemetry.spans, names)
    parents = [span.parent.span_id for span in (send, process, inside)]
    assert parents == [span.context.span_id for span in (request, send, process)]
    assert inside.context.trace_id == request.context.trace_id
    assert (send.kind, process.kind) == (trace.SpanKind.PRODUCER, trace.SpanKind.CONSUMER)
    assert (job.result, job.metadata["baggage"]) == ("acme", "two bags")
    assert send.attributes["messaging.message.id"] == str(job.id)
    assert dict(process.attributes) == {
        "messaging.system": "trioqueue",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "default",
        "messaging.message.id": str(job.id),
        "trioqueue.job.id": job.id,
        "trioqueue.job.kind": "work",
        "trioqueue.job.attempt": 1,
    }


async def test_the_trace_goes_on_in_a_child_process(make_app, telemetry):
    def work(job):
        span = trace.get_current_span().get_span_context()
        return [str(span.span_id), baggage.get_baggage("tenant")]

    # Only as work middleware: an app that a child cannot import has its other methods copied.
    worker = make_app(plugins=[trioqueue.plugin(work=telemetry.plugin().work)])
    handle(worker, Work, work, runner="process")
    async with make_app(plugins=[telemetry.plugin()]).connect() as app, worker.running(False):
        token = context.attach(baggage.set_baggage("tenant", "acme"))
        job = await finish(app, Work())
        context.detach(token)
    [process] = telemetry.spans("process default")
    assert job.result == [str(process.context.span_id), "acme"]


async def test_a_mixed_blocking_batch_is_one_span_that_new_traces_link_to(make_app, telemetry):
    app, Mail = make_app(plugins=[telemetry.plugin(continue_trace=False)]), kind("m", queue="mail")
    handle(app, Work)
    handle(app, Mail)
    inserted = await trio.to_thread.run_sync(app.sync.insert_many, [Work(), Mail()])
    async with app.running(signals=False):
        await finish_all(app, inserted)

    [send] = telemetry.spans("send")
    assert send.attributes["messaging.batch.message_count"] == 2
    assert "messaging.destination.name" not in send.attributes
    for [process] in map(telemetry.spans, ["process default", "process mail"]):
        assert process.parent is None
        assert [link.context.span_id for link in process.links] == [send.context.span_id]


async def test_only_failures_are_errors_in_spans_and_metrics(make_app, telemetry):
    endings = [KeyError("lost"), trioqueue.Snooze(0), None, trioqueue.CancelJob()]
    app, Kind = make_app(plugins=[telemetry.plugin()]), kind(retry=at_once, timeout=0.1)

    @app.handler(Kind)
    async def handler(job):
        raise endings.pop(0) or await trio.sleep_forever()

    async with app.running(signals=False):
        await finish(app, Kind())

    def ending(attributes):
        return attributes.get("error.type"), attributes.get("trioqueue.outcome")

    spans = telemetry.spans("process default")
    endings = [("KeyError", None), (None, "snoozed"), ("trio.TooSlowError", None)]
    assert [ending(span.attributes) for span in spans] == [*endings, (None, "cancelled")]
    assert [span.status.is_ok for span in spans] == [False, True, False, True]
    assert "lost" in spans[0].events[0].attributes["exception.message"]
    durations = telemetry.points("messaging.process.duration")
    assert {ending(point.attributes) for point in durations} == {*endings, (None, "cancelled")}
    assert [point.value for point in telemetry.points("messaging.client.consumed.messages")] == [4]
    assert [point.value for point in telemetry.points("messaging.client.sent.messages")] == [1]
    operations = telemetry.points("messaging.client.operation.duration")
    assert {p.attributes["messaging.operation.type"] for p in operations} == {"send", "receive"}


async def test_a_failed_insert_is_an_error(make_app, telemetry):
    failing = trioqueue.plugin(insert_end=lambda result: 1 / 0)
    async with make_app(plugins=[telemetry.plugin(), failing]).connect() as app:
        with pytest.raises(ZeroDivisionError):
            await app.insert(Work())
    assert telemetry.spans("send default")[0].attributes["error.type"] == "ZeroDivisionError"
    assert not trace.get_current_span().get_span_context().is_valid


@pytest.mark.parametrize("carrier", [7, {"traceparent": 7}, {"traceparent": "nonsense"}])
async def test_a_job_with_a_broken_carrier_starts_a_new_trace(make_app, telemetry, carrier):
    app = make_app(plugins=[telemetry.plugin()])
    handle(app, Work)
    async with app.running(signals=False), make_app().connect() as producer:
        assert (await finish(producer, Work(), metadata={"otel": carrier})).state == "completed"
    assert [span.parent for span in telemetry.spans("process default")] == [None]


async def test_each_delivery_is_a_child_of_its_publish(make_app, telemetry):
    @attrs.frozen
    class Signup:
        user: int

    app, seen = make_app(plugins=[telemetry.plugin()]), []
    signups = app.topic("signups", Signup)
    for name in "ab":
        signups.subscribe(name)(lambda message: seen.append(message.attributes))
    async with app.running(signals=False):
        sent = await signups.publish(Signup(7), attributes={"via": "web"})
        await until(lambda: len(seen) == 2)

    [publish], deliveries = telemetry.spans("publish signups"), telemetry.spans("process signups")
    assert seen == [{"via": "web"}] * 2
    assert {span.parent.span_id for span in deliveries} == {publish.context.span_id}
    assert {s.attributes["messaging.message.id"] for s in [publish, *deliveries]} == {str(sent.id)}
    assert {s.attributes["messaging.destination.subscription.name"] for s in deliveries} == {*"ab"}


async def test_each_periodic_job_has_a_trace_of_its_own(make_app, telemetry):
    app = make_app(plugins=[telemetry.plugin()])
    handle(app, Work)
    app.periodic("often", timedelta(seconds=0.1), Work())
    async with app.running(signals=False):
        await until(lambda: len(telemetry.spans("process default")) >= 2)

    sends, processes = telemetry.spans("send default"), telemetry.spans("process default")
    assert {span.parent.span_id for span in processes} <= {span.context.span_id for span in sends}
    assert len({span.context.trace_id for span in processes}) == len(processes)


async def test_without_an_sdk_it_stores_nothing_and_breaks_nothing(make_app):
    app = make_app(plugins=[OpenTelemetry()])
    handle(app, Work)
    async with app.running(signals=False):
        job = await finish(app, Work())
    assert (job.state, job.metadata, app.shutdown.result.code) == ("completed", {}, 0)


async def test_a_duplicate_does_not_count_as_sent(make_app, telemetry):
    Once = kind(unique=trioqueue.Unique())
    async with make_app(plugins=[telemetry.plugin()]).connect() as app:
        await app.insert_many([Once(1), Once(1), Once(2)])
        await app.insert(Once(2))
    assert [point.value for point in telemetry.points("messaging.client.sent.messages")] == [2]


async def test_a_job_rescued_from_a_dead_process_counts_as_a_crash(
    make_app, telemetry, tmp_path, database_url, schema
):
    await trio.to_thread.run_sync(crash_in_a_job, tmp_path, database_url, schema)
    app = make_app(plugins=[telemetry.plugin()], lease=1)
    handle(app, Work)
    async with app.running(signals=False):
        await finish_all(app, await app.jobs.list())
    [point] = telemetry.points("trioqueue.job.crashes")
    assert (point.value, point.attributes["messaging.destination.name"]) == (1, "default")
