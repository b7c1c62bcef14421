"""How a process ends, for each kind of program and each way of being stuck."""

import signal
import time

import pytest

from support.processes import TESTS, running_in, wait_until
from support.run_page import blocks

# What a loaded machine may add to a bound.
SLACK = 2.0
FORCED = "forcing exit"
CLEANUP = ["close cache", "flush"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_cleanup_waits_for_drained_and_the_program_goes_on_after_it(start, number):
    process = start(
        """
        app = watched_app()

        async def main():
            stop = app.shutdown.signal()
            async with app.running():
                say("ready")
                await stop
                await trio.sleep(0.2)
                say("own work done")
                say((await app.shutdown.drained()).name)
            say("after the block")
            return app.shutdown.result.code

        sys.exit(trio.run(main))
        """,
        shutdown_timeout=60,
    )
    process.expect("ready")
    process.signal(number)
    assert process.wait() == 0
    assert process.lines[2:] == ["own work done", *CLEANUP, "SUCCESS", "after the block"]
    assert process.log == ""


def test_the_program_in_the_manual_finishes_its_work(start):
    [(_, _, source)] = blocks(TESTS.parent / "docs/shutdown.md")
    process = start(source)
    process.expect("running")
    assert process.stop() == 0
    assert process.lines == ["running", "finishing"]


def test_a_late_drained_gets_timeout(start):
    process = start(
        """
        app = watched_app()

        async def main():
            app.shutdown.signal()
            async with app.running():
                say("ready")
                while app.shutdown.result is None:
                    await trio.sleep(0.01)
                result = await app.shutdown.drained()
            say(result.name)
            return result.code

        sys.exit(trio.run(main))
        """,
        shutdown_timeout=0.2,
    )
    process.expect("ready")
    assert process.stop() == 1
    assert process.lines[2:] == [*CLEANUP, "TIMEOUT"]


NEVER_DRAINS = """
    app = watched_app()

    @app.task
    async def work():
        await app.shutdown.signal()
        await trio.sleep(0.1)
        say("task done")

    async def main():
        if "cooperative" in sys.argv:
            app.shutdown.signal()
        async with app.running():
            say("ready")
            try:
                await trio.sleep_forever()
            finally:
                say("cancelled")
        say("after the block")

    trio.run(main)
"""


def test_a_program_that_never_drains_is_cancelled_after_the_deadline_and_exits_1(start):
    process = start(NEVER_DRAINS, "cooperative", shutdown_timeout=1, flush_grace=1)
    process.expect("ready")
    assert process.stop() == 1
    assert process.lines[2:] == ["task done", *CLEANUP, "cancelled"]
    assert 1 <= process.seconds_to_exit < 2 + SLACK
    assert "called signal() but not drained()" in process.log
    assert "Traceback" not in process.log
    assert FORCED not in process.log


def test_a_program_that_never_called_signal_is_not_waited_for(start):
    process = start(NEVER_DRAINS, shutdown_timeout=60)
    process.expect("ready")
    assert process.stop() == 0
    assert process.lines[2:] == ["task done", "cancelled", *CLEANUP]
    assert process.log == ""


def test_run_blocking_exits_with_the_code_of_the_result(start):
    process = start(
        """
        app = watched_app()

        @app.task
        async def crashes():
            raise ValueError("broken")

        app.run_blocking()
        """
    )
    assert process.wait() == 1
    assert process.lines == ["open cache", *CLEANUP]
    assert "task crashes failed" in process.log
    assert "ValueError: broken" in process.log


def test_repeated_sigterms_change_nothing_up_to_the_very_end(start):
    process = start(
        """
        app = watched_app()

        @app.task
        async def work():
            await app.shutdown.signal()
            await trio.sleep(0.5)
            say("task done")

        cooperate(app)
        """
    )
    process.expect("ready")
    wait_until(lambda: process.terminate() or not process.is_alive)
    assert process.wait() == 0
    assert process.lines[2:] == ["stopping", "task done", *CLEANUP, "SUCCESS"]


def test_a_second_ctrl_c_moves_the_deadline_to_now(start):
    source = """
        app = watched_app()
        app.task(trio.sleep_forever)
        cooperate(app)
    """
    process = start(source, shutdown_timeout=600)
    process.expect("ready")
    process.signal(signal.SIGINT)
    process.expect("stopping")
    time.sleep(0.3)  # sooner, it would count as an echo of the first
    assert process.is_alive
    process.signal(signal.SIGINT)
    assert process.wait() == 1
    assert process.lines[3:] == [*CLEANUP, "TIMEOUT"]


def test_a_loop_that_is_blocked_across_the_deadline_is_a_timeout(start):
    process = start(
        """
        app = watched_app()

        @app.task
        async def work():
            await app.shutdown.signal()
            time.sleep(0.8)

        cooperate(app)
        """,
        shutdown_timeout=0.2,
    )
    process.expect("ready")
    assert process.stop() == 1
    assert process.lines[-3:] == [*CLEANUP, "TIMEOUT"]
    assert "blocked the event loop" in process.log


STUCK = {
    "sleep": "time.sleep(600)",
    "busy loop": "while True: pass",
    "regex": "import re; re.match('(a+)+$', 'a' * 64 + 'b')",
    "full stderr": "while True: os.write(2, b'x' * 65536)",
    "shield": "with trio.CancelScope(shield=True): await trio.sleep_forever()",
}


def test_a_stuck_handler_is_ended_by_force_on_time(database, start):
    source = """
        app = watched_app()
        Stuck = kind("stuck", queue=f"q{{os.getpid()}}")
        if "full stderr" in sys.argv:
            os.dup2(os.pipe()[1], 2)

        @app.handler(Stuck)
        async def stuck_here(job):
            say("stuck")
            {}

        cooperate(app, Stuck())
    """
    # Side by side, since each takes the whole allowance.
    settings = {"shutdown_timeout": 0.2, "flush_grace": 0.2, **database}
    stuck = {name: start(source.format(code), name, **settings) for name, code in STUCK.items()}
    for process in stuck.values():
        process.expect("stuck")
    for process in stuck.values():
        process.terminate()
    for name, process in stuck.items():
        assert process.wait() == 1, name
        assert 2.4 <= process.seconds_to_exit < 2.4 + SLACK, name
    assert FORCED in stuck["sleep"].log
    assert "stuck_here" in stuck["sleep"].log


def test_a_process_that_lingers_after_a_clean_shutdown_is_ended_by_force(start):
    source = """
        import atexit, threading
        {}
        cooperate(watched_app())
    """
    ways = "atexit.register(time.sleep, 600)", "threading.Timer(600, print).start()"
    lingering = [start(source.format(way), shutdown_timeout=1, flush_grace=0) for way in ways]
    for process in lingering:
        process.expect("ready")
    for process in lingering:
        process.terminate()
    for process in lingering:
        assert process.wait() == 1
        assert process.lines[-1] == "SUCCESS"
        assert 3 <= process.seconds_to_exit < 3 + SLACK


def test_only_a_signal_arms_the_forced_exit_and_the_old_handlers_come_back(start):
    process = start(
        """
        app = watched_app()

        async def main():
            async with app.running():
                await app.shutdown.drained()

        trio.run(main)
        time.sleep(2.5)
        say("alive")
        time.sleep(600)
        """,
        shutdown_timeout=0,
        flush_grace=0.1,
    )
    process.expect("alive")
    assert process.stop() == -signal.SIGTERM


HUNG_CLOSES = {
    "trio": """
        @app.resource
        @contextlib.asynccontextmanager
        async def hangs():
            yield
            await trio.sleep_forever()
    """,
    "thread": """
        @app.resource
        @contextlib.contextmanager
        def hangs():
            yield
            time.sleep(600)
    """,
    "asyncio": """
        @contextlib.asynccontextmanager
        async def hangs():
            yield
            await asyncio.sleep(600)

        app.resource(hangs, runner="asyncio")
    """,
}


@pytest.mark.parametrize("resource", HUNG_CLOSES.values(), ids=HUNG_CLOSES)
def test_a_hung_close_is_cut_off_and_the_rest_of_the_cleanup_runs(start, resource):
    source = f"\n        app = watched_app(){resource}\n        cooperate(app)"
    process = start(source, shutdown_timeout=0.2, flush_grace=2)
    process.expect("ready")
    assert process.stop() == 1
    assert process.lines[2:] == ["stopping", *CLEANUP, "TIMEOUT"]
    assert 1.2 <= process.seconds_to_exit < 1.2 + SLACK
    assert "resource hangs" in process.log
    if "await" in resource:
        assert "in hangs" in process.log


def test_a_hung_flush_is_cut_off_and_the_next_plugin_still_flushes(start):
    process = start(
        """
        class Silent(trioqueue.Plugin):
            async def flush(self):
                await trio.sleep_forever()

            @contextlib.asynccontextmanager
            async def lifespan(self, app):
                async with announced("lifespan"):
                    yield

        cooperate(trioqueue.App(plugins=[Silent(), trioqueue.plugin(flush=lambda: say("flush"))]))
        """,
        shutdown_timeout=0.2,
        flush_grace=1,
    )
    process.expect("ready")
    assert process.stop() == 1
    assert process.lines[2:] == ["stopping", "flush", "close lifespan", "TIMEOUT"]
    assert 1.2 <= process.seconds_to_exit < 1.2 + SLACK
    assert "Silent.flush" in process.log


def test_a_child_of_a_job_obeys_sigterm(database, start, tmp_path):
    process = start(
        """
        import multiprocessing, subprocess, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # forking beside threads
        app = watched_app()

        @app.handler(Work)
        async def work(job):
            spawned = await trio.lowlevel.open_process(["sleep", "600"])
            forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
            forked.start()
            spawned.terminate()
            forked.terminate()
            await trio.to_thread.run_sync(forked.join)
            say("children", await spawned.wait(), forked.exitcode)
            await file_appears("go")

        cooperate(app, Work())
        """,
        **database,
    )
    assert process.expect("children (.*)")[1] == "-15 -15"
    assert "stopping" not in process.lines
    (tmp_path / "go").touch()
    assert process.stop() == 0
    assert running_in(tmp_path) == []
