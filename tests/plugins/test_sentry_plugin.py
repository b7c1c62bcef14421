import gzip
import socket
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import sentry_sdk
import trio

import trioqueue
from support.apps import Work, at_once, finish, finish_all, kind, sql, until
from support.charging import blocking, dying, on_asyncio, on_trio
from support.crashing import crash_in_a_job
from support.processes import script
from support.sentry import Keeping, init
from trioqueue import testing
from trioqueue.integrations.sentry import Sentry

SECRET = uuid.uuid4().hex


@pytest.fixture
def sentry():
    init(transport := Keeping(), traces_sample_rate=1.0)
    yield transport
    sentry_sdk.get_client().close()
    sentry_sdk.get_global_scope().set_client(None)


@pytest.fixture
def app(make_app):
    return make_app(plugins=[Sentry()], retry=at_once, process_pool=trioqueue.ProcessPool(1))


every_runner = pytest.mark.parametrize(
    ("function", "runner"),
    [(on_trio, None), (on_asyncio, "asyncio"), (blocking, None), (blocking, "process")],
)


@every_runner
async def test_every_failure_is_an_event_with_its_own_scope_and_no_args(
    app, sentry, caplog, function, runner
):
    charge = app.function("charge", queue="cards", max_attempts=2, runner=runner)(function)
    with sentry_sdk.isolation_scope() as program:
        program.set_tag("region", "eu")
        program.add_breadcrumb(message="starting")
        async with app.running():
            await finish_all(app, await app.insert_many(charge.args(n, SECRET) for n in (1, 2)))

    events = sorted(sentry.events, key=lambda e: (e["tags"]["job.id"], e["tags"]["job.attempt"]))
    assert [event["tags"] for event in events] == [
        {"job.kind": "charge", "job.id": id, "job.queue": "cards", "job.attempt": attempt}
        | {"job.discarded": attempt == 2, "region": "eu", f"customer{id}": "yes"}
        for id in (1, 2)
        for attempt in (1, 2)
    ]
    for event in events:
        [error], id = event["exception"]["values"], event["tags"]["job.id"]
        assert (error["type"], error["mechanism"]["handled"]) == ("Declined", False)
        assert error["stacktrace"]["frames"][0]["function"] == function.__name__
        assert (event["user"], event["transaction"]) == ({"id": id}, "charge")
        assert [crumb["message"] for crumb in event["breadcrumbs"]["values"]] == [f"found {id}"]
    assert all("failed on attempt" in message for message in caplog.messages)
    assert SECRET.encode() not in sentry.raw


@every_runner
async def test_a_timeout_is_an_event_too(app, sentry, function, runner):
    charge = app.function(max_attempts=1, timeout=0.5, runner=runner)(function)
    async with app.running():
        await finish(app, charge.args(7, SECRET, hangs=True))
    [event] = sentry.events
    assert (event["exception"]["values"][-1]["type"], event["user"]) == ("TooSlowError", {"id": 7})
    assert SECRET.encode() not in sentry.raw


@pytest.mark.parametrize("continues", [True, False])
@every_runner
async def test_an_attempt_continues_its_inserts_trace(
    make_app, sentry, function, runner, continues
):
    app = make_app(plugins=[Sentry(continue_trace=continues)])
    charge = app.function("charge", max_attempts=1, runner=runner)(function)
    async with app.running():
        with sentry_sdk.start_span(name="request") as request:
            inserted = await charge.insert(1, SECRET)
        await finish_all(app, [inserted])
    [event], [span] = sentry.events, [span for span in sentry.spans if span["name"] == "charge"]
    assert event["contexts"]["trace"]["trace_id"] == span["trace_id"]
    assert event["contexts"]["handler"]["trace"].startswith(span["trace_id"])
    assert (span["trace_id"] == request.trace_id) is continues
    assert span.get("parent_span_id") == (request.span_id if continues else None)
    assert (span["status"], span["attributes"]["sentry.op"]["value"]) == ("error", "queue.process")


async def test_the_death_of_a_child_is_an_event(app, sentry):
    die = app.function(runner="process", max_attempts=1)(dying)
    async with app.running():
        await finish(app, die.args(SECRET))
    [event] = sentry.events
    assert event["exception"]["values"][-1]["type"] == "ProcessFailed"
    assert event["tags"]["job.kind"] == "dying"


async def test_a_delivery_continues_the_trace_of_its_publish(app, sentry):
    topic = app.topic("numbers", Work)
    topic.subscribe("divide", max_attempts=1)(lambda message: 1 / 0)
    async with app.running():
        with sentry_sdk.start_span(name="request") as request:
            await topic.publish(Work())
        [event] = await until(lambda: sentry.events)
    assert event["contexts"]["trace"]["trace_id"] == request.trace_id
    assert event["tags"]["job.kind"] == "divide@numbers"


async def test_jobs_with_no_usable_trace_each_start_their_own(make_app, app, sentry):
    Args, producer = kind(max_attempts=1), make_app()
    app.handler(Args)(lambda job: 1 / 0)
    async with app.running(), producer.connect():
        for odd in (None, "text", {"sentry-trace": 5}, {"sentry-trace": "?", "baggage": "=,="}):
            await finish(producer, Args(), metadata={"sentry": odd})
    assert [e["exception"]["values"][0]["type"] for e in sentry.events] == ["ZeroDivisionError"] * 4
    assert len({event["contexts"]["trace"]["trace_id"] for event in sentry.events}) == 4


@pytest.mark.parametrize(
    ("error", "events"),
    [
        (trioqueue.Snooze(1), 0),
        (trioqueue.CancelJob(), 0),
        (trioqueue.Discard(), 1),
        (OSError(), 0),
    ],
)
async def test_only_what_fails_the_attempt_is_an_event(sentry, error, events):
    def forgive(job, error):
        return trioqueue.SUCCESS if isinstance(error, OSError) else None

    app = trioqueue.App(plugins=[Sentry(), trioqueue.plugin(work_end=forgive)])

    @app.handler(Work)
    async def work(job):
        raise error

    await testing.perform(app, Work())
    assert [event["tags"]["job.discarded"] for event in sentry.events] == [True] * events


async def test_an_interruption_is_no_event(make_app, sentry):
    app, started = make_app(plugins=[Sentry()], shutdown_timeout=0.05), trio.Event()

    @app.handler(Work)
    async def work(job):
        started.set()
        await trio.sleep_forever()

    async with app.running():
        await app.insert(Work())
        await started.wait()
    assert (sentry.events, [span["status"] for span in sentry.spans]) == ([], ["ok"])


async def test_the_handlers_own_events_carry_the_job_and_no_args(sentry):
    app = trioqueue.App(plugins=[Sentry()])

    @app.function
    def careful(card: str):
        try:
            raise KeyError
        except KeyError:
            sentry_sdk.capture_exception()

    await testing.perform(app, careful.args(SECRET))
    assert [event["tags"]["job.kind"] for event in sentry.events] == ["careful"]
    assert SECRET.encode() not in sentry.raw


async def test_a_failure_outside_the_plugin_is_an_event(make_app, sentry):
    app, Args = make_app(plugins=[trioqueue.plugin(work=lambda job: 1 / 0), Sentry()]), kind()
    app.handler(Args)(lambda job: None)
    async with app.running():
        await finish(app, Args(), max_attempts=1)
    assert [event["tags"]["job.discarded"] for event in sentry.events] == [True]


async def test_crashes_are_events(make_app, sentry, tmp_path, database_url, schema):
    crash_in_a_job(tmp_path, database_url, schema)
    # The shortest way to a last crash is the rule for release 0.1.0's workers: the fifth.
    sql(database_url, f"update {schema}.worker set schema_version = 1")
    sql(database_url, f"update {schema}.job set crashes = 4")
    app = make_app(plugins=[Sentry()], lease=1)
    app.handler(Work)(lambda job: None)
    async with app.running():
        await until(lambda: len(sentry.events) == 2)
    discarded, died = sorted(event["message"] for event in sentry.events)
    assert discarded.startswith("a job of work was discarded: ")
    assert died == "a process died while it ran jobs of queue default"


async def test_it_does_nothing_until_sentry_is_set_up(app):
    app.handler(Work)(lambda job: 1 / 0)
    async with app.running():
        job = await finish(app, Work(), max_attempts=1)
    assert (job.metadata, job.errors[0].error) == ({}, "ZeroDivisionError: division by zero")


# The SDK's own transport and default integrations, a real SIGTERM, and a local server.
SERVICE = """
    import logging, os, sys
    import sentry_sdk, trio, trioqueue
    from sentry_sdk.integrations.logging import LoggingIntegration
    from trioqueue.integrations.sentry import Sentry

    sentry_sdk.init(
        f"http://key@127.0.0.1:{sys.argv[1]}/1",
        integrations=[LoggingIntegration(event_level=logging.WARNING)],
        auto_enabling_integrations=False,
        shutdown_timeout=600,
    )
    app = trioqueue.App(plugins=[Sentry()])

    @app.function(retry=lambda job, card=os.environ["CARD"]: 1 / 0)
    async def charge(card: str):
        print("working")
        await app.shutdown.signal()
        raise KeyError

    async def main():
        stop = app.shutdown.signal()
        async with app.running():
            await charge.insert(os.environ["CARD"])
            await stop
            result = await app.shutdown.drained()
        print("drained", result.name)
        sys.stdin.readline()
        return result.code

    sys.exit(trio.run(main))
"""


class SlowSentry(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        time.sleep(0.2)
        self.server.bodies.append(gzip.decompress(body))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()


@pytest.fixture
def start(tmp_path, database_url, schema):
    return lambda port, grace: script(
        SERVICE,
        tmp_path,
        port,
        CARD=SECRET,
        TRIOQUEUE_DATABASE_URL=database_url,
        TRIOQUEUE_SCHEMA=schema,
        TRIOQUEUE_FLUSH_GRACE=grace,
        no_proxy="127.0.0.1",
    )


def test_a_failure_during_shutdown_arrives_once_before_the_run_ends(start):
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowSentry) as server:
        server.bodies = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with start(server.server_port, 20) as service:
            service.expect("working")
            service.terminate()
            # The process then waits, so that nothing here can have come from an exit hook.
            service.expect("drained SUCCESS")
            sent = b"".join(server.bodies)
        server.shutdown()
    assert sent.count(b'"type":"KeyError"') == 1
    # Only logged, and so made into an event by the logging integration.
    assert sent.count(b'"type":"ZeroDivisionError"') == 1
    assert SECRET.encode() not in sent


def test_a_sentry_that_never_answers_cannot_hold_the_exit(start):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        start(silent.getsockname()[1], 1) as service,
    ):
        service.expect("working")
        service.send()
        assert service.stop() == 0
        assert "Sentry did not take the last events" in service.log
        assert "forcing exit" not in service.log
