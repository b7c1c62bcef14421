"""What a signal does to the jobs and requests of a real process."""

import http.client
import signal
from contextlib import closing

import pytest

from support.processes import running_in, wait_until
from support.serving import fetch, is_refused, send_get

SLACK = 2.0


def test_work_in_flight_finishes_with_its_database_and_nothing_new_starts(
    database, start, jobs, tmp_path
):
    process = start(
        """
        from support.serving import only, respond

        async def use_database_late(what):
            say("started", what)
            await file_appears("go")
            await app.insert(Work(2))
            say("finished", what)

        @only("http")
        async def web(scope, receive, send):
            await use_database_late("request")
            await respond(send)

        app = watched_app(http=web)

        @app.handler(Work)
        async def work(job):
            await use_database_late("job")

        topic = app.topic("news", Work)

        @topic.subscribe("reader")
        async def read(message):
            await use_database_late("message")

        @app.task
        async def publish():
            await topic.publish(Work(1))
            await app.shutdown.signal()
            await topic.publish(Work(2))

        cooperate(app, Work(1))
        """,
        shutdown_timeout=60,
        **database,
    )
    port = process.expect(r"ready (\d+)")[1]
    with closing(send_get(port)) as client:
        process.expect("started", 3)
        process.terminate()
        process.expect("stopping")
        wait_until(lambda: is_refused(port))
        (tmp_path / "go").touch()
        response = client.getresponse()
        assert (response.status, response.headers["connection"]) == (200, "close")
    assert process.wait() == 0
    after = process.lines[process.lines.index("stopping") + 1 :]
    assert sorted(after[:-3]) == ["finished job", "finished message", "finished request"]
    assert after[-3:] == ["close cache", "flush", "SUCCESS"]
    assert sorted(jobs("state")) == [("available",)] * 4 + [("completed",)] * 2


OBEDIENT_HANDLERS = {
    "trio": """
        @app.handler(Last)
        async def waits_here(job):
            say("started")
            await trio.sleep_forever()
    """,
    "asyncio": """
        @app.handler(Last, runner="asyncio")
        async def waits_here(job):
            say("started")
            await asyncio.sleep(600)
    """,
    "def": """
        @app.handler(Last)
        def waits_here(job):
            say("started")
            while True:
                job.check_cancelled()
                time.sleep(0.01)
    """,
    # It need not obey.
    "process": """
        @app.handler(Last, runner="process")
        def waits_here(job):
            say("started")
            time.sleep(600)
    """,
}
STUCK_HANDLERS = {
    "def": """
        @app.handler(Last)
        def waits_here(job):
            say("started")
            time.sleep(600)
    """,
    "asyncio, blocking": """
        @app.handler(Last, runner="asyncio")
        async def waits_here(job):
            say("started")
            time.sleep(600)
    """,
    "asyncio, deaf": """
        @app.handler(Last, runner="asyncio")
        async def waits_here(job):
            say("started")
            while True:
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(600)
    """,
}
BESIDE_ANOTHER = """
        app = watched_app()
        Last = kind("last", max_attempts=1)

        @app.handler(Work)
        async def neighbour(job):
            say("started")
            await trio.sleep_forever()
        {}
        if __name__ == "__main__":
            cooperate(app, Last(), Work())
"""


@pytest.mark.parametrize("handler", OBEDIENT_HANDLERS.values(), ids=OBEDIENT_HANDLERS)
def test_the_deadline_hands_back_a_job_on_its_last_attempt(database, start, jobs, handler):
    process = start(BESIDE_ANOTHER.format(handler), shutdown_timeout=0.2, **database)
    process.expect("started", 2)
    assert process.stop() == 1
    assert process.lines[-3:] == ["close cache", "flush", "TIMEOUT"]
    assert 0.2 <= process.seconds_to_exit < 0.2 + SLACK
    assert jobs("state, attempt, errors, interruptions") == [("available", 0, [], 1)] * 2
    assert "job 1 (last)" in process.log
    assert "in waits_here" in process.log


@pytest.mark.parametrize("handler", STUCK_HANDLERS.values(), ids=STUCK_HANDLERS)
def test_a_handler_that_will_not_stop_keeps_its_job_and_delays_nothing_else(
    database, start, jobs, handler
):
    source = BESIDE_ANOTHER.format(handler)
    process = start(source, shutdown_timeout=0.2, flush_grace=2, **database)
    process.expect("started", 2)
    assert process.stop() == 1
    assert process.lines[-3:] == ["close cache", "flush", "TIMEOUT"]
    assert process.seconds_to_exit < 2.2 + SLACK
    assert "forcing exit" not in process.log
    assert "in waits_here" in process.log
    assert jobs("state, errors") == [("running", []), ("available", [])]


def test_a_stream_an_idle_connection_and_a_slow_request(start, tmp_path):
    process = start(
        """
        from support.serving import only, respond

        @only("http")
        async def web(scope, receive, send):
            say("started", scope["path"])
            if scope["path"] == "/stream":
                await send({"type": "http.response.start", "status": 200, "headers": []})
                while True:
                    await send({"type": "http.response.body", "body": b".", "more_body": True})
                    await trio.sleep(0.05)
            if scope["path"] == "/slow":
                await file_appears("go")
            await respond(send)

        cooperate(watched_app(http=web))
        """,
        shutdown_timeout=2,
    )
    port = process.expect(r"ready (\d+)")[1]
    with (
        closing(send_get(port, "/stream")) as stream,
        closing(send_get(port, "/idle")) as idle,
        closing(send_get(port, "/slow")) as slow,
    ):
        idle.getresponse().read()
        process.expect("started", 3)
        process.terminate()
        assert idle.sock.recv(1) == b""
        (tmp_path / "go").touch()
        assert slow.getresponse().status == 200
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            stream.getresponse().read()
    assert process.wait() == 1
    assert 2 <= process.seconds_to_exit < 2 + SLACK
    assert process.lines[-4:] == ["stopping", "close cache", "flush", "TIMEOUT"]
    assert "/stream" in process.log
    assert "/slow" not in process.log


def test_keep_accepting_fails_readiness_first_and_starts_the_deadline_later(start):
    source = """
        from support.serving import hello
        app = watched_app(http=hello)
        app.task(trio.sleep_forever)
        cooperate(app)
    """
    process = start(source, keep_accepting=2, shutdown_timeout=0.5)
    port = process.expect(r"ready (\d+)")[1]
    assert fetch(port, "/readyz")[0] == 200
    process.terminate()
    wait_until(lambda: fetch(port, "/readyz")[0] == 503)
    assert fetch(port, "/healthz")[0] == 200
    assert fetch(port) == (200, "hello")
    assert "stopping" not in process.lines
    assert process.wait() == 1
    assert 2.5 <= process.seconds_to_exit < 2.5 + SLACK


def test_a_server_of_the_programs_own_stops_on_the_signal(start):
    process = start(
        """
        import socket
        from hypercorn.config import Config
        from hypercorn.trio import serve
        from support.serving import respond

        app = watched_app()

        async def web(scope, receive, send):
            while scope["type"] == "lifespan":
                await send({"type": f"{(await receive())['type']}.complete"})
            say("started")
            await app.shutdown.signal()
            await trio.sleep(0.1)
            say("answered")
            await respond(send)

        async def main():
            app.shutdown.signal()
            listener = socket.create_server(("127.0.0.1", 0))
            say("port", listener.getsockname()[1])
            config = Config.from_mapping(bind=f"fd://{listener.detach()}")
            async with app.running():
                await serve(web, config, shutdown_trigger=app.shutdown.signal)
            return app.shutdown.result.code

        sys.exit(trio.run(main))
        """
    )
    with closing(send_get(process.expect(r"port (\d+)")[1])) as client:
        process.expect("started")
        process.terminate()
        assert client.getresponse().read() == b"hello"
    assert process.wait() == 0
    assert process.lines[-3:] == ["answered", "close cache", "flush"]


def test_a_silent_database_cannot_hold_the_exit_and_the_job_is_rescued(
    database, proxy, start, jobs
):
    source = """
        app = watched_app()

        @app.handler(Work)
        async def work(job):
            say("started")
            if not job.crashes:
                await app.shutdown.signal()

        cooperate(app, *[Work() for _ in sys.argv[1:]])
    """
    settings = {**database, "lease": 1, "shutdown_timeout": 0.2, "flush_grace": 2}
    process = start(source, "insert", **settings | {"database_url": proxy.url})
    process.expect("started")
    process.expect("ready")
    proxy.freeze()
    assert process.stop() == 1
    assert process.seconds_to_exit < 2.2 + SLACK
    assert process.lines[-3:] == ["close cache", "flush", "TIMEOUT"]
    assert "forcing exit" not in process.log
    proxy.cut()
    start(source, **settings)
    wait_until(lambda: jobs("state, crashes") == [("completed", 1)])


def test_ctrl_c_in_a_terminal_leaves_the_drain_its_embedded_database(start, tmp_path):
    process = start(
        """
        app = watched_app(database="embedded")

        @app.handler(Work)
        async def work(job):
            say("started")
            await app.shutdown.signal()
            await trio.sleep(0.2)
            # Three at once, so that at least one is a new connection.
            async with app.connection(), app.connection(), app.connection() as conn:
                say("selected", *await (await conn.execute("select 7")).fetchone())

        cooperate(app, Work())
        """
    )
    process.expect("started")
    process.signal(signal.SIGINT, group=True)
    assert process.wait() == 0
    assert process.lines[-4:] == ["selected 7", "close cache", "flush", "SUCCESS"]
    assert running_in(tmp_path) == []
