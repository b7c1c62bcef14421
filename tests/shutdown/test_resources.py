"""Resources and background tasks, last with real Redis and S3 servers."""

import asyncio
import re
import threading
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext
from pathlib import Path

import pytest
import trio
import trio.testing
from starlette.applications import Starlette

from support.processes import Process, free_ports, program, wait_until
from support.serving import is_refused, send_get
from trioqueue import App, ConfigurationError, Plugin, ShutdownResult, StartupError, UsageError


async def test_each_sort_of_resource_opens_in_order_and_closes_in_reverse_where_it_opened():
    app, events = App(), []

    @contextmanager
    def blocking(name):
        events.append(f"open {name}")
        thread = threading.current_thread()
        yield name
        assert threading.current_thread() is thread
        events.append(f"close {name}")

    @asynccontextmanager
    async def waiting(name, sleep):
        await sleep(0)
        with blocking(name):
            yield name
            await sleep(0)

    first = app.resource(lambda: waiting("trio", trio.sleep))
    second = app.resource(lambda: blocking(f"def after {first.value}"))
    third = app.resource(lambda: waiting("asyncio", asyncio.sleep), runner="asyncio")
    names = ["trio", "def after trio", "asyncio"]
    async with app.running(signals=False):
        assert [first.value, second.value, third.value] == names
    assert events == [f"open {n}" for n in names] + [f"close {n}" for n in reversed(names)]
    assert app.shutdown.result is ShutdownResult.SUCCESS
    with pytest.raises(UsageError, match="is not open"):
        _ = first.value


async def test_the_asgi_lifespan_is_inside_the_resources_and_those_inside_the_plugins():
    events = []

    @asynccontextmanager
    async def noted(name):
        events.append(f"open {name}")
        yield
        events.append(f"close {name}")

    class Telemetry(Plugin):
        @asynccontextmanager
        async def lifespan(self, app):
            async with noted("plugin"):
                yield

        def flush(self):
            events.append("flush")

    api = Starlette(lifespan=lambda _: noted("ASGI"))
    app = App(http=api, listen_addr="127.0.0.1:0", plugins=[Telemetry()])
    app.resource(lambda: noted("resource"))
    async with app.running(signals=False):
        assert events == ["open plugin", "open resource", "open ASGI"]
    assert events[3:] == ["close ASGI", "close resource", "flush", "close plugin"]


async def test_a_resource_must_be_a_function_that_returns_a_context_manager():
    app = App()
    with pytest.raises(ConfigurationError, match="lambda"):
        app.resource(nullcontext())
    app.resource(dict)
    with pytest.raises(ConfigurationError, match="must return a context manager, not dict"):
        await app.serve(signals=False)


async def test_a_failed_open_keeps_its_cause():
    app = App()
    app.resource(lambda: 1 / 0)
    with pytest.raises(StartupError) as raised:
        await app.serve(signals=False)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


async def test_a_resource_that_crashes_while_open_begins_a_failed_shutdown(caplog):
    app, running = App(), trio.Event()

    async def crash():
        await running.wait()
        raise ConnectionError("lost")

    @app.resource
    @asynccontextmanager
    async def client():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(crash)
            yield

    stop = app.shutdown.signal()
    async with app.running(signals=False):
        running.set()
        await stop
    assert app.shutdown.result is ShutdownResult.FAILED
    assert "resource client failed" in caplog.text


async def test_a_task_may_end_early_and_a_daemon_is_cancelled_while_others_go_on():
    app, events, cancelled = App(shutdown_timeout=30), [], trio.Event()
    cache = app.resource(lambda: nullcontext("cache"))

    @app.task
    async def brief():
        events.append(f"brief with {cache.value}")

    @app.task(daemon=True)
    async def daemon():
        try:
            await trio.sleep_forever()
        finally:
            cancelled.set()

    @app.task
    async def patient():
        await cancelled.wait()
        events.append(f"patient with {cache.value}")

    async with app.running(signals=False):
        await trio.testing.wait_all_tasks_blocked()
        assert (events, app.shutdown.result) == (["brief with cache"], None)
    assert events[1:] == ["patient with cache"]
    assert app.shutdown.result is ShutdownResult.SUCCESS


@pytest.fixture
def s3_port(tmp_path):
    weed = program("weed")
    names = [f"{s}.port{k}" for s in ("s3", "master", "volume", "filer") for k in ("", ".grpc")]
    ports = free_ports(len(names))
    options = [f"-{name}={port}" for name, port in zip(names, ports, strict=True)]
    options += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=.", "-master.volumeSizeLimitMB=8"]
    options += ["-s3.port.iceberg=0", "-master.telemetry=false"]
    options += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
    with Process([weed, "server", "-s3", *options], cwd=tmp_path, **keys) as server:
        wait_until(lambda: not is_refused(ports[0]))
        yield ports[0]
    for path in re.findall(r"gRPC also listening on Unix socket (\S+)", server.log):
        Path(path).unlink(missing_ok=True)


def test_a_request_that_ends_during_the_drain_has_postgres_redis_and_the_bucket(
    database, redis_port, s3_port, start, jobs
):
    process = start(
        """
        import boto3, coredis, fastapi

        os.environ.update(AWS_EC2_METADATA_DISABLED="true", no_proxy="127.0.0.1")
        api = fastapi.FastAPI()
        app = trioqueue.App(http=api)

        @app.resource
        @contextlib.contextmanager
        def bucket():
            client = boto3.client(
                "s3",
                endpoint_url=f"http://127.0.0.1:{sys.argv[2]}",
                region_name="us-east-1",
                aws_access_key_id="test",
                aws_secret_access_key="test",
            )
            with contextlib.closing(client):
                client.create_bucket(Bucket="orders")
                yield client
                stored = client.get_object(Bucket="orders", Key="order")["Body"].read()
                say("closing the bucket with", stored, "and jobs:", app.sync.jobs.count())

        @app.resource
        @contextlib.asynccontextmanager
        async def redis():
            async with coredis.Redis("127.0.0.1", int(sys.argv[1])) as client:
                yield client
                say("closing Redis with", await client.get("order"))

        @api.get("/")
        async def order():
            say("started")
            await app.shutdown.signal()
            await trio.sleep(0.2)
            await app.insert(Work())
            await redis.value.set("order", "cached")
            await trio.to_thread.run_sync(
                lambda: bucket.value.put_object(Bucket="orders", Key="order", Body=b"stored")
            )
            say("finished")

        cooperate(app)
        """,
        redis_port,
        s3_port,
        shutdown_timeout=30,
        **database,
    )
    with closing(send_get(process.expect(r"ready (\d+)")[1])) as client:
        process.expect("started")
        process.terminate()
        assert client.getresponse().status == 200
    assert process.wait() == 0
    assert process.lines[-4:] == [
        "finished",
        "closing Redis with b'cached'",
        "closing the bucket with b'stored' and jobs: 1",
        "SUCCESS",
    ]
    assert jobs("state") == [("available",)]
