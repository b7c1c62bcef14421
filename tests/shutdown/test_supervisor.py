"""Which workers the supervisor ends and replaces, and what becomes of their jobs."""

import os
import signal
import sys

import pytest

from support.apps import Work, sql
from support.processes import Process, running_in, wait_until
from support.serving import fetch

REGEX = """
    import re
    app = trioqueue.App()

    @app.handler(Work)
    def runs_away(job):
        say("started in", os.getpid())
        if not job.crashes:
            re.match(r"(a+)+$", "a" * 64 + "!")
"""


@pytest.mark.parametrize("options", [[], ["--processes=1"]], ids=["one", "several"])
def test_a_worker_that_is_frozen_for_its_lease_is_killed_and_replaced(
    database, run, app, jobs, options
):
    process = run(REGEX, *options, lease=2, **database)
    app.sync.insert(Work())
    frozen, replacement = (process.expect(r"started in (\d+)", count)[1] for count in (1, 2))
    assert frozen != replacement
    with pytest.raises(ProcessLookupError):
        os.kill(int(frozen), 0)
    wait_until(lambda: jobs("state, crashes") == [("completed", 1)])
    assert process.stop() == 0
    assert f"process {frozen} has been frozen for its whole lease of 2 s" in process.log
    assert "in runs_away" in process.log


def test_a_worker_that_freezes_before_it_has_said_that_it_started_is_killed_too(database, run):
    source = """
    class Freezes(logging.Handler):
        def emit(self, record):
            say("started in", os.getpid())
            re.match(r"(a+)+$", "a" * 64 + "!")

    # The first line of the log comes when the worker is already claiming.
    logging.basicConfig(level="INFO", handlers=[Freezes()])
    """
    process = run("    import logging" + REGEX + source, lease=1, **database)
    process.expect_log("has been frozen for its whole lease")
    process.expect("started", 2)


def test_a_frozen_worker_does_not_outlive_the_supervisor(database, run, app, tmp_path):
    app.sync.insert(Work())
    process = run(REGEX, "--processes=1", lease=600, **database)
    process.expect("started")
    process.kill()
    wait_until(lambda: not running_in(tmp_path))


def test_a_job_that_freezes_its_worker_through_a_shutdown_is_interrupted(database, run, app, jobs):
    process = run(REGEX, lease=600, shutdown_timeout=0, flush_grace=0, **database)
    app.sync.insert(Work())
    process.expect("started")
    assert process.stop() == 1
    assert jobs("state, crashes, interruptions") == [("available", 0, 1)]


BLOCKED = """
    app = trioqueue.App()

    @app.handler(Work)
    def work(job):
        say("started in", os.getpid())
        wait_for_file("go")
"""


def test_neither_an_outage_nor_a_blocked_loop_gets_a_worker_killed(
    database, proxy, run, app, jobs, tmp_path
):
    source = """
        app = trioqueue.App()

        @app.handler(Work)
        async def work(job):
            say("started")
            wait_for_file("cut")
            time.sleep(3)
    """
    app.sync.insert(Work())
    process = run(source, lease=2, **database | {"database_url": proxy.url})
    process.expect("started")
    proxy.freeze()
    (tmp_path / "cut").touch()
    process.expect_log("the database failed while renewing the lease")
    proxy.cut()
    proxy.thaw()
    wait_until(lambda: jobs("state, crashes") == [("completed", 0)])
    assert process.stop() == 0
    assert process.lines == ["started"]


def test_a_worker_whose_handler_goes_on_with_a_lost_job_is_replaced(database, run, app, schema):
    app.sync.insert(Work())
    process = run(BLOCKED, shutdown_timeout=0, flush_grace=0.5, **database)
    first = process.expect(r"started in (\d+)")[1]
    sql(database["database_url"], f"update {schema}.worker set lost = true")
    process.expect_log(f"process {first} has lost its lease, but its handlers will not stop")
    process.expect_log("starting another")
    process.expect(rf"started in (?!{first}$)")


def test_a_dead_workers_job_does_not_wait_for_the_lease(database, run, app, jobs, tmp_path):
    app.sync.insert(Work())
    process = run(BLOCKED, "--processes=1", lease=600, **database)
    os.kill(int(process.expect(r"started in (\d+)")[1]), signal.SIGKILL)
    process.expect("started", 2)
    (tmp_path / "go").touch()
    wait_until(lambda: jobs("state, crashes") == [("completed", 1)])


ENDS_ITSELF = """
    app = trioqueue.App()

    @app.task
    async def end():
        {}
"""


def test_only_workers_that_fail_are_replaced_after_a_growing_pause(run):
    ending = """
        with open("runs", "a") as runs:
            runs.write(".")
            assert runs.tell() < 3
        app.shutdown.begin()
    """
    process = run(ENDS_ITSELF.format(ending), "--processes=1")
    endings = [process.expect_log(r"exited with (.*)", count)[1] for count in (1, 2, 3, 4)]
    assert endings == [
        *["0; starting another"] * 2,
        "1; starting another in 0.1 s",
        "1; starting another in 0.2 s",
    ]


@pytest.mark.parametrize(("ending", "code"), [("app.shutdown.begin()", 0), ("os._exit(7)", 7)])
def test_without_processes_the_command_ends_as_its_worker_does(run, ending, code):
    assert run(ENDS_ITSELF.format(ending)).wait() == code


def test_a_file_that_the_app_leaves_open_is_flushed_at_the_exit(run, tmp_path):
    source = ENDS_ITSELF.format("report.write('written'); app.shutdown.begin()")
    assert run(source + "    report = open('report', 'w')").wait() == 0
    assert (tmp_path / "report").read_text() == "written"


def test_a_worker_that_cannot_exit_after_its_own_shutdown_is_killed(run):
    ending = "import threading; threading.Timer(600, print).start(); app.shutdown.begin()"
    process = run(ENDS_ITSELF.format(ending), shutdown_timeout=0, flush_grace=0)
    assert process.wait() == 137
    assert "outlived its deadline" in process.log


def test_a_worker_gets_what_the_command_was_given(reaped, tmp_path):
    """Its input, an inherited socket, the interpreter's options, the module path and SIGUSR1."""
    (tmp_path / "queue.py").write_text("raise SystemExit('this hid the standard module')")
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "service.py").write_text(
        "import signal, sys, trioqueue\n"
        "signal.signal(signal.SIGUSR1, lambda *_: print('signalled'))\n"
        "print(input(), sys.flags.optimize)\n"
        "app = trioqueue.App(health=True)\n"
    )
    (tmp_path / "code" / "manage.py").write_text(
        "import socket, sys, trioqueue.cli\n"
        "listener = socket.create_server(('127.0.0.1', 0))\n"
        "listener.set_inheritable(True)\n"
        "print('port', listener.getsockname()[1])\n"
        "sys.argv += ['run', 'service:app', f'--listen=fd://{listener.fileno()}']\n"
        "trioqueue.cli.main()\n"
    )
    process = reaped(Process([sys.executable, "-O", "code/manage.py"], cwd=tmp_path))
    process.send("typed")
    process.expect("typed 1")
    wait_until(lambda: fetch(process.expect(r"port (\d+)")[1], "/readyz")[0] == 200)
    wait_until(lambda: process.signal(signal.SIGUSR1) or "signalled" in process.lines)
    assert process.stop() == 0
