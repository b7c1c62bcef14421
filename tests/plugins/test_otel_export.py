"""The last export, with the real OTLP exporter, a real SIGTERM and a local collector."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.processes import script

# Its providers keep the SDK's own exit hooks, and would export nothing for an hour.
SERVICE = """
    import sys
    import trio, trioqueue
    from opentelemetry import metrics, trace
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from support.apps import Work
    from trioqueue.integrations.otel import OpenTelemetry

    app = trioqueue.App(plugins=[OpenTelemetry()])
    traces = TracerProvider()
    traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), schedule_delay_millis=3.6e6))
    trace.set_tracer_provider(traces)
    reader = PeriodicExportingMetricReader(OTLPMetricExporter(), export_interval_millis=3.6e6)
    metrics.set_meter_provider(MeterProvider([reader]))

    @app.handler(Work)
    async def work(job):
        print("working")
        await (trio.sleep_forever() if sys.argv[1] == "hang" else app.shutdown.signal())

    async def main():
        stop = app.shutdown.signal()
        async with app.running():
            await app.insert(Work())
            await stop
            result = await app.shutdown.drained()
        print("drained", result.name)
        sys.stdin.readline()
        return result.code

    sys.exit(trio.run(main))
"""


class Collect(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/v1/traces":
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.server.spans += [span for s in resource.scope_spans for span in s.spans]
        else:
            for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                self.server.metrics += [m.name for s in resource.scope_metrics for m in s.metrics]
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()


@pytest.fixture
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), Collect) as server:
        server.spans, server.metrics = [], []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def start(tmp_path, database_url, schema):
    return lambda port, handler, timeout, grace: script(
        SERVICE,
        tmp_path,
        handler,
        TRIOQUEUE_DATABASE_URL=database_url,
        TRIOQUEUE_SCHEMA=schema,
        TRIOQUEUE_SHUTDOWN_TIMEOUT=timeout,
        TRIOQUEUE_FLUSH_GRACE=grace,
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{port}",
        OTEL_EXPORTER_OTLP_TIMEOUT=600,
        no_proxy="127.0.0.1",
    )


@pytest.mark.parametrize(
    ("handler", "timeout", "result", "outcome"),
    [("finish", 20, "SUCCESS", []), ("hang", 0.1, "TIMEOUT", ["interrupted"])],
)
def test_what_was_buffered_at_sigterm_arrives(start, collector, handler, timeout, result, outcome):
    with start(collector.server_port, handler, timeout, 20) as service:
        service.expect("working")
        assert collector.spans == collector.metrics == []
        service.terminate()
        # The process then waits, so that nothing here can have come from an exit hook.
        service.expect(f"drained {result}")
        spans = {span.name: span for span in collector.spans}
        send, process = spans["send default"], spans["process default"]
        assert process.parent_span_id == send.span_id
        outcomes = [a.value.string_value for a in process.attributes if a.key.endswith("outcome")]
        assert outcomes == outcome
        assert "messaging.process.duration" in collector.metrics
        service.send()
        assert service.wait() == (result == "TIMEOUT")


def test_a_collector_that_never_answers_cannot_hold_the_exit(start):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        start(silent.getsockname()[1], "finish", 0.5, 1) as service,
    ):
        service.expect("working")
        service.send()
        assert service.stop() == 1
        assert "drained TIMEOUT" in service.lines
        assert "OpenTelemetry.flush" in service.log
        assert "forcing exit" not in service.log
