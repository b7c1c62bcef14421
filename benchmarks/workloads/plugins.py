"""The backlog again, under each set of plugins in turn, as a share of the rate with none."""

from contextlib import asynccontextmanager

import trioqueue
from benchmarks import roles


class Unused(trioqueue.Plugin):
    """Overrides nothing."""


class MiddlewareAndTwoHooks(trioqueue.Plugin):
    @asynccontextmanager
    async def work(self, job):
        yield

    def work_begin(self, job):
        pass

    def work_end(self, job, error):
        pass


def logging():
    from trioqueue.integrations.logging import Logging

    return Logging()


def prometheus():
    from trioqueue.integrations.prometheus import Prometheus

    return Prometheus(path=None)


def opentelemetry(sampled):
    """With the SDK, but no exporter, whose cost is not the plugin's."""
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider, sampling

    from trioqueue.integrations.otel import OpenTelemetry

    return OpenTelemetry(
        tracer_provider=TracerProvider(sampling.ParentBasedTraceIdRatio(sampled)),
        meter_provider=MeterProvider([InMemoryMetricReader()]),
    )


def sentry():
    """With the SDK, but a transport that sends nothing, and no span sampled."""
    import sentry_sdk

    from trioqueue.integrations.sentry import Sentry

    class Nowhere(sentry_sdk.Transport):
        def capture_envelope(self, envelope):
            pass

    sentry_sdk.init(transport=Nowhere(), auto_enabling_integrations=False)
    return Sentry()


PLUGINS = {
    "no plugin": None,
    "an unused plugin": Unused,
    "middleware and two hooks": MiddlewareAndTwoHooks,
    "Logging": logging,
    "Prometheus": prometheus,
    "OpenTelemetry, no span sampled": lambda: opentelemetry(0),
    "OpenTelemetry, every span": lambda: opentelemetry(1),
    "Sentry": sentry,
}


def measure(trial, jobs):
    rates, costs = {}, {}
    for name in PLUGINS:
        # These are several times slower, and would take up most of the run.
        count = max(jobs // 5, 1) if name.startswith(("OpenTelemetry", "Sentry")) else jobs
        trial.call(insert, name, count)
        done = trial.clear(work, name, count)
        costs[f"worker CPU µs/job, {name}"] = done.cpu_seconds / count * 1e6
        rates[name] = count / done.seconds
        trial.verify(completed=count)
        trial.start_afresh()
    plain = rates.pop("no plugin")
    shares = {f"% with {name}": 100 * rate / plain for name, rate in rates.items()}
    return {"jobs/s, no plugin": plain} | shares | costs


def make_app(url, name):
    return trioqueue.App(url, plugins=[make()] if (make := PLUGINS[name]) else [])


async def insert(system, url, parent, name, jobs):
    async with make_app(url, name).connect() as app:
        for numbers in roles.batches(jobs):
            await app.insert_many(map(system.Noop, numbers))


async def work(system, url, parent, name, jobs):
    app, count = make_app(url, name), roles.counter(parent, jobs)

    @app.handler(system.Noop)
    async def noop(job):
        count(job.args.n)

    await system.serve(app, parent.wait_for_start)
