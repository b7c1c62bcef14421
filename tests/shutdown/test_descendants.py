"""The processes that handlers start: whom signals reach, and that none is left behind."""

import signal
import sys
from contextlib import closing

import psutil
import psycopg
import pytest

from support.apps import Work
from support.processes import Process, as_first_process, running_in, wait_until
from support.serving import is_refused, send_get

FAMILY = """
    import subprocess, warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # forking beside threads
    app = trioqueue.App()

    def start_family():
        subprocess.Popen(["sleep", "600"])
        deaf = ["sh", "-c", "trap '' TERM; echo; exec sleep 600"]
        subprocess.Popen(deaf, env={}, stdout=subprocess.PIPE).stdout.readline()
        subprocess.run(["sh", "-c", "sleep 600 &"], start_new_session=True)
        if os.fork() == 0:
            os.setsid()
            time.sleep(600)
        say("family of", os.getpid())
"""
IN_A_TASK = """
    @app.task
    async def begin():
        start_family()
"""
ENDINGS = {
    "SIGTERM": (lambda run, worker: run.terminate(), 0),
    "Ctrl+C": (lambda run, worker: run.signal(signal.SIGINT, group=True), 0),
    "hang-up": (lambda run, worker: run.signal(signal.SIGHUP, group=True), 0),
    "supervisor killed": (lambda run, worker: run.signal(signal.SIGKILL, group=True), -9),
    "guardian killed": (lambda run, worker: worker.parent().kill(), 137),
    "worker killed": (lambda run, worker: worker.kill(), 137),
}


def worker_of(process, count=1):
    return psutil.Process(int(process.expect(r"family of (\d+)", count)[1]))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("end", "code"), ENDINGS.values(), ids=ENDINGS)
def test_no_descendant_outlives_any_way_of_ending(run, tmp_path, end, code):
    process = run(FAMILY + IN_A_TASK)
    worker = worker_of(process)
    assert len(running_in(tmp_path)) >= 7
    end(process, worker)
    assert process.wait() == code
    if code < 0:  # it cannot wait for them
        wait_until(lambda: not running_in(tmp_path))
    assert running_in(tmp_path) == []


def test_the_end_of_one_worker_takes_its_own_descendants_only(run, tmp_path):
    process = run(FAMILY + IN_A_TASK, "--processes=2")
    first, second = (worker_of(process, count).parent() for count in (1, 2))
    doomed, others = first.children(recursive=True), second.children(recursive=True)
    first.kill()
    worker_of(process, 3)
    assert min(len(doomed), len(others)) >= 5
    assert [each for each in doomed if not is_gone(each)] == []
    assert not any(map(is_gone, others))
    process.kill()
    wait_until(lambda: not running_in(tmp_path))


def test_a_detached_process_and_an_earlier_child_are_left_alone(reaped, tmp_path):
    (tmp_path / "service.py").write_text(
        "import os, subprocess, trioqueue\n"
        "app = trioqueue.App()\n"
        "quiet = dict.fromkeys(['stdout', 'stderr'], subprocess.DEVNULL)\n"
        "subprocess.Popen(['sleep', '61'], env=os.environ | {'TRIOQUEUE_DETACHED': '1'}, **quiet)\n"
        "print('family of', os.getpid())\n"
    )
    script = 'sleep 62 >/dev/null 2>&1 & exec "$0" -m trioqueue run service:app'
    process = reaped(Process(["sh", "-c", script, sys.executable], cwd=tmp_path))
    worker = worker_of(process)
    [detached] = worker.children()
    try:
        worker.parent().kill()
        assert process.wait() == 137
        assert sorted(running_in(tmp_path)) == [["sleep", "61"], ["sleep", "62"]]
    finally:
        detached.kill()


WAITS_FOR_CHILD = """
    import subprocess
    app = trioqueue.App()

    @app.handler(Work)
    def work(job):
        script = "echo child $$; until [ -e go ]; do sleep 0.01; done"
        subprocess.run(["sh", "-c", script], check=True)
"""


def test_the_terminal_suspends_a_handlers_child_but_does_not_interrupt_it(
    database, run, app, jobs, tmp_path
):
    app.sync.insert(Work())
    process = run(WAITS_FOR_CHILD, shutdown_timeout=60, **database)
    child = psutil.Process(int(process.expect(r"child (\d+)")[1]))
    family = [psutil.Process(process.pid), child.parent(), child]
    process.signal(signal.SIGTSTP, group=True)
    # A shell that is stopped inside vfork shows as waiting for the disk.
    halted = (psutil.STATUS_STOPPED, psutil.STATUS_DISK_SLEEP)
    wait_until(lambda: all(each.status() in halted for each in family))
    process.signal(signal.SIGCONT, group=True)
    process.signal(signal.SIGINT, group=True)
    process.expect_log("Shutting down")
    (tmp_path / "go").touch()
    assert process.wait() == 0
    assert jobs("state, errors") == [("completed", [])]


def test_without_a_supervisor_a_job_whose_child_got_the_ctrl_c_is_interrupted(
    database, start, app, jobs
):
    app.sync.insert(Work(), max_attempts=1)
    process = start(WAITS_FOR_CHILD + "    app.run_blocking()", shutdown_timeout=60, **database)
    process.expect("child")
    process.signal(signal.SIGINT, group=True)
    assert process.wait() == 0
    assert jobs("state, errors, interruptions") == [("available", [], 1)]


def test_a_def_job_at_the_deadline_is_interrupted_and_free_once_its_children_have_gone(
    database, run, app, jobs, tmp_path
):
    source = """
    app.resource(lambda: announced("cache"))

    @app.handler(Work)
    def work(job):
        start_family()
        time.sleep(600)

    import atexit
    atexit.register(wait_for_file, "exit")
    """
    app.sync.insert(Work(), max_attempts=1)
    process = run(FAMILY + source, shutdown_timeout=0, flush_grace=2, lease=600, **database)
    worker_of(process)
    process.terminate()
    process.expect("close cache")
    assert jobs("state") == [("running",)]
    (tmp_path / "exit").touch()
    wait_until(lambda: jobs("state") == [("available",)])
    assert running_in(tmp_path) in ([], [[sys.executable, "-m", "trioqueue", "run", "service:app"]])
    assert process.wait() == 1
    assert jobs("attempt, errors, crashes, interruptions") == [(0, [], 0, 1)]


@pytest.mark.parametrize(
    "blocks", ["def work(job):", "async def work(job):"], ids=["abandoned", "forced exit"]
)
def test_without_a_supervisor_a_shutdown_that_cuts_work_off_ends_its_children(
    database, start, tmp_path, blocks
):
    source = f"""
    import subprocess
    quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
    subprocess.Popen(["sleep", "61"], **quiet)
    app = trioqueue.App()

    @app.handler(Work)
    {blocks}
        subprocess.Popen(["sh", "-c", "echo started; sleep 600; :"], start_new_session=True)
        time.sleep(600)

    cooperate(app, Work())
    """
    process = start(source, shutdown_timeout=0, flush_grace=0.5, **database)
    process.expect("started")
    assert process.stop() == 1
    assert running_in(tmp_path) == [["sleep", "61"]]


def test_a_fork_holds_neither_the_port_nor_a_client_nor_a_transaction(database, start):
    process = start(
        """
        import warnings
        from support.serving import only
        warnings.simplefilter("ignore", DeprecationWarning)  # forking beside threads

        @only("http")
        async def web(scope, receive, send):
            async with app.transaction() as conn:
                await conn.execute("select pg_advisory_xact_lock(%s)", [os.getpid()])
                if os.fork() == 0:
                    say("forked")
                    time.sleep(600)
                await trio.sleep_forever()

        app = trioqueue.App(http=web)
        cooperate(app)
        """,
        **database,
    )
    port = process.expect(r"ready (\d+)")[1]
    with closing(send_get(port)) as client, psycopg.connect(database["database_url"]) as conn:
        process.expect("forked")
        [fork] = psutil.Process(process.pid).children()
        process.kill()
        with pytest.raises(ConnectionResetError):
            client.getresponse()
        wait_until(lambda: is_refused(port))
        conn.execute("set lock_timeout = '30s'")
        conn.execute("select pg_advisory_xact_lock(%s)", [process.pid])
        assert not is_gone(fork)


def test_a_containers_first_process_leaves_no_zombies(reaped, tmp_path):
    (tmp_path / "service.py").write_text(
        "import subprocess, trioqueue\n"
        "app = trioqueue.App()\n"
        "subprocess.run('sleep 0.1 &', shell=True)\n"
        "@app.task\n"
        "async def begin(): print('up')\n"
    )
    script = 'sleep 0.1 & exec "$0" -m trioqueue run service:app'
    container = reaped(Process(as_first_process("sh", "-c", script, sys.executable), cwd=tmp_path))
    container.expect("up")
    [first] = psutil.Process(container.pid).children()
    wait_until(lambda: len(first.children(recursive=True)) == 2)
    first.terminate()
    assert container.wait() == 0
