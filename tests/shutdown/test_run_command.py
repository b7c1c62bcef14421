"""`trioqueue run`, alone and as a supervisor."""

import os
import signal
import sys
import time
from contextlib import closing

import psutil
import pytest

from support.apps import kind
from support.processes import Process, as_first_process, running_in, wait_until
from support.serving import fetch, is_refused, send_get

WEB = """
    from support.serving import only, respond

    @only("http")
    async def web(scope, receive, send):
        if scope["path"] == "/slow":
            say("slow")
            await file_appears("go")
        await respond(send, b"%d" % os.getpid())

    app = watched_app(http=web)

    @app.task
    async def announce():
        say("up", os.getpid(), app.http_address[1])
"""


def up(process, count):
    """The process id and the port of the `count`th process to start."""
    return map(int, process.expect(r"up (\d+) (\d+)", count).groups())


@pytest.mark.parametrize("options", [[], ["--no-supervisor"]], ids=["supervised", "alone"])
def test_an_app_without_a_database_is_served_until_sigterm(run, options):
    process = run(WEB, *options)
    pid, port = up(process, 1)
    assert fetch(port) == (200, str(pid))
    assert process.stop() == 0
    assert (pid == process.pid) == bool(options)
    assert "Shutdown ended: SUCCESS" in process.log


@pytest.mark.parametrize("options", [[], ["--processes=1"]], ids=["one", "several"])
def test_only_picks_queues(database, run, jobs, app, options):
    app.sync.insert_many([kind(name, queue=name)() for name in "abcd"])
    source = """
        app = trioqueue.App(only=["a"])
        for name in "abcd":
            app.handler(kind(name, queue=name))(lambda job: say("worked"))
    """
    process = run(source, "--only=b,c", "--only", "d", *options, **database)
    process.expect("worked", 3)
    assert process.stop() == 0
    assert jobs("state") == [("available",)] + [("completed",)] * 3


@pytest.mark.parametrize(
    ("source", "target", "options", "code", "message"),
    [
        ("", "service.py", [], 2, "write MODULE:APP"),
        ("", "servise:app", [], 1, "there is no module 'servise'"),
        ("main = trioqueue.App()", "service:app", [], 1, "try service:main"),
        ("import absent", "service:app", [], 1, "service.py:5: ModuleNotFoundError"),
        ("app = trioqueue.App()", "service:app", ["--only=mial"], 1, "mial"),
        ("app = trioqueue.App()", "service:app", ["--processes=0"], 2, "--processes"),
    ],
)
def test_a_mistake_is_one_line(run, source, target, options, code, message):
    process = run(source, *options, target=target)
    assert process.wait() == code
    [line] = process.log.splitlines()
    assert message in line


def test_processes_share_a_port_are_replaced_and_drain_together(run, tmp_path):
    supervisor = run(WEB, "--processes=2", shutdown_timeout=60)
    (first, port), (second, same_port) = up(supervisor, 1), up(supervisor, 2)
    assert port == same_port

    os.kill(first, signal.SIGKILL)
    os.kill(second, signal.SIGTERM)
    supervisor.expect_log(f"process {first} was killed by signal 9")
    supervisor.expect_log(f"process {second} exited with 0")
    status, answerer = fetch(port)  # it waits in the queue for a replacement
    assert status == 200
    assert int(answerer) in [next(up(supervisor, count)) for count in (3, 4)]

    with closing(send_get(port, "/slow")) as client:
        supervisor.expect("slow")
        supervisor.terminate()
        wait_until(lambda: is_refused(port))
        (tmp_path / "go").touch()
        assert client.getresponse().status == 200
    wait_until(lambda: supervisor.terminate() or not supervisor.is_alive)
    assert supervisor.wait() == 0
    assert supervisor.lines.count("flush") == 3
    assert running_in(tmp_path) == []


def test_ctrl_c_reaches_a_child_once_and_a_second_one_hurries_it(run):
    supervisor = run(WEB, "--processes=1", shutdown_timeout=600)
    _, port = up(supervisor, 1)
    with closing(send_get(port, "/slow")):
        supervisor.expect("slow")
        supervisor.signal(signal.SIGINT, group=True)
        supervisor.expect_log("Shutting down")
        time.sleep(0.3)  # sooner, it would count as an echo of the first
        assert "flush" not in supervisor.lines
        supervisor.signal(signal.SIGINT, group=True)
        assert supervisor.wait() == 1
    assert "Shutdown ended: TIMEOUT" in supervisor.log


def test_a_frozen_child_is_killed(run, tmp_path):
    supervisor = run(WEB, "--processes=1", shutdown_timeout=0, flush_grace=0)
    pid, _ = up(supervisor, 1)
    os.kill(pid, signal.SIGSTOP)
    assert supervisor.stop() == 1
    assert f"process {pid} outlived its deadline" in supervisor.log
    assert running_in(tmp_path) == []


@pytest.mark.parametrize(
    ("failure", "message"),
    [("1 / 0", "ZeroDivisionError"), ("os._exit(3)", "exited with 3 before the app had started")],
)
def test_children_that_cannot_start_end_the_command_with_one_message(
    run, tmp_path, failure, message
):
    supervisor = run(f"app = trioqueue.App(); app.resource(lambda: {failure})", "--processes=2")
    assert supervisor.wait() == 1
    # A sibling that is told to stop before it has failed too says so.
    [line] = [line for line in supervisor.log.splitlines() if " INFO " not in line]
    assert message in line
    assert running_in(tmp_path) == []


def test_a_supervisor_that_is_stopped_while_its_children_import_exits_cleanly(run, tmp_path):
    source = """
        app = trioqueue.App()
        if any(argument.startswith("--parent") for argument in sys.argv):
            say("importing")
            wait_for_file("never")
    """
    supervisor = run(source, "--processes=1")
    supervisor.expect("importing")
    supervisor.signal(signal.SIGINT, group=True)
    assert supervisor.wait() == 0
    assert "Traceback" not in supervisor.log
    assert running_in(tmp_path) == []


def test_sigterm_during_the_import_is_not_lost_on_a_containers_first_process(reaped, tmp_path):
    (tmp_path / "service.py").write_text("import os, time; print(os.getpid()); time.sleep(600)")
    command = as_first_process(sys.executable, "-m", "trioqueue", "run", "service:app")
    container = reaped(Process(command, cwd=tmp_path))
    container.expect(r"^\d+$")
    [first] = psutil.Process(container.pid).children()
    first.terminate()
    assert container.wait() == 143
