"""Starts that fail, and starts that a signal cuts short."""

import random
import signal
import socket
import time

import pytest

from support.apps import Work
from support.processes import running_in, wait_until


def only_error(process):
    assert process.wait() == 1
    [line] = process.log.splitlines()
    return line


def test_a_port_in_use_is_one_message_and_claims_no_job(database, run, jobs, app):
    app.sync.insert(Work())
    source = """
        app = watched_app(health=True)
        app.handler(Work)(lambda job: None)
    """
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        process = run(source, "--listen", address, **database)
        assert f"'{address}': Address already in use" in only_error(process)
    assert process.lines == ["open cache", "close cache", "flush"]
    assert jobs("state, started_at") == [("available", None)]


def test_a_bad_address_is_one_message_from_run_blocking(start):
    process = start("watched_app(health=True).run_blocking()", listen_addr="port 80")
    assert "'port 80', which is not an address" in only_error(process)
    assert process.lines == ["open cache", "close cache", "flush"]


def test_a_resource_that_fails_to_open_closes_those_before_it(run):
    process = run(
        """
        app = watched_app()
        app.resource(lambda: announced("second"))

        @app.resource
        @contextlib.contextmanager
        def bucket():
            raise PermissionError("wrong key")
            yield

        app.resource(lambda: announced("never"))
        """
    )
    assert only_error(process) == (
        "Error: resource bucket failed to start: PermissionError: wrong key"
    )
    assert process.lines == ["open cache", "open second", "close second", "close cache", "flush"]


def test_a_handler_without_a_database_names_both_ways(run):
    error = only_error(run("app = watched_app(); app.handler(Work)(lambda job: None)"))
    assert "TRIOQUEUE_DATABASE_URL" in error
    assert "embedded" in error


def test_a_database_that_refuses_is_one_message_without_the_password(run, proxy):
    proxy.refuse()
    process = run("app = watched_app()", database_url=proxy.url.replace("@", ":hunter2@"))
    error = only_error(process)
    assert str(proxy.port) in error
    assert "hunter2" not in error


@pytest.mark.parametrize("way", ["cooperate(app)", "app.run_blocking()"])
def test_a_signal_during_a_slow_start_closes_what_had_opened(start, way):
    process = start(
        f"""
        app = watched_app()

        @app.resource
        @contextlib.asynccontextmanager
        async def slow():
            say("opening")
            yield await trio.sleep_forever()

        app.resource(lambda: announced("never"))
        {way}
        """,
        shutdown_timeout=600,
        keep_accepting=600,
    )
    process.expect("opening")
    assert process.stop() == 0
    assert process.lines == ["open cache", "opening", "close cache", "flush"]
    assert process.log == ""


def test_signals_at_fifty_moments_of_the_start_strand_nothing(database, start, jobs):
    # Forked, because fifty interpreters would spend nearly all of that time importing.
    process = start(
        """
        import random, signal, threading
        import trioqueue.runtime.http

        app = watched_app(health=True)
        app.handler(Work)(lambda job: time.sleep(0.01))
        pipe = os.pipe()

        @app.task
        async def produce():
            await app.insert_many([Work()] * 3)
            os.write(pipe[1], b".")

        def run(wait, number):
            if (pid := os.fork()) == 0:
                app.run_blocking()
            began = time.monotonic()
            wait()
            seconds = time.monotonic() - began
            os.kill(pid, number)
            say("exit", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            return seconds

        whole = min(run(lambda: os.read(pipe[0], 1), signal.SIGTERM) for _ in range(2))
        draw = random.Random(0)
        for _ in range(50):
            run(lambda: time.sleep(draw.uniform(0, 1.3 * whole)), signal.SIGTERM)
        """,
        **database,
    )
    assert process.wait(90) == 0
    exits = [line for line in process.lines if line.startswith("exit")]
    assert len(exits) == 52
    assert set(exits) <= {"exit 0", "exit -15"}  # before running(), the default still applies
    assert process.log == ""
    assert process.lines.count("open cache") == process.lines.count("close cache")
    assert set(jobs("state, crashes")) <= {("completed", 0), ("available", 0)}


def test_signals_while_the_embedded_database_starts_leave_no_process(run, tmp_path):
    draw = random.Random(0)
    for number in [signal.SIGINT, signal.SIGTERM] * 2:
        process = run("say('importing'); app = watched_app(database='embedded')")
        process.expect("importing")
        time.sleep(draw.uniform(0, 0.8))
        process.signal(number, group=True)
        assert process.wait() in (0, 130, -signal.SIGTERM)
        assert "Traceback" not in process.log
    wait_until(lambda: not running_in(tmp_path))


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)])
def test_a_signal_while_the_app_is_imported_ends_the_command_quietly(run, number, code):
    process = run("say('importing'); wait_for_file('never')")
    process.expect("importing")
    process.signal(number)
    assert process.wait() == code
    assert process.log == ""
