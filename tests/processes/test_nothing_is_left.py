"""However a job or its worker ends, nothing that the job started is left."""

import os
import signal
import textwrap

import psutil
import pytest

import trioqueue
from support.apps import PATIENCE, finish, sql, until
from support.child_work import Do
from support.in_child import is_alive
from support.processes import python, script, wait_until

SERVICE = """
    import os, sys, time
    import trioqueue
    from support.child_work import Do, do
    from support.program import cooperate, say

    app = trioqueue.App(process_pool=trioqueue.ProcessPool(1), shutdown_timeout=float(sys.argv[1]))
    app.handler(Do, runner="process")(do)

    @app.task
    async def fork_like_multiprocessing():
        if (fork := os.fork()) == 0:
            try:
                os.closerange(0, 3)
                time.sleep(600)
            finally:
                os._exit(0)  # or Ctrl+C would return it to the loop, to take the worker's events
        say("fork", fork)

    if __name__ == "__main__":
        cooperate(app, *[Do(what, arguments) for what, *arguments in map(str.split, sys.argv[2:])])
"""
SUPERVISED = """
    import trioqueue
    from support.child_work import Do, do

    app = trioqueue.App(shutdown_timeout=0.1)
    app.handler(Do, runner="process")(do)

    @app.task
    async def ask():
        await app.insert(Do("with_family", ["family", "busy_regex"]))
"""


def living(path):
    pids = path.read_text().split()
    assert len(pids) == 6
    return [pid for pid in pids if is_alive(pid)]


@pytest.mark.parametrize(
    ("ending", "is_cancelled", "state"),
    [
        ("busy_regex", True, "cancelled"),
        ("obey", True, "cancelled"),
        ("segfault", False, "discarded"),
        ("fail", False, "discarded"),
    ],
)
async def test_they_have_gone_before_the_attempt_ends(
    pool_app, tmp_path, ending, is_cancelled, state
):
    family, at_the_end = tmp_path / "family", []
    hook = trioqueue.plugin(work_end=lambda job, error: at_the_end.append(living(family)))
    async with pool_app(plugins=[hook]).running(signals=False) as app:
        inserted = await app.insert(Do("with_family", [str(family), ending]))
        await until(family.exists)
        if is_cancelled:
            assert len(living(family)) == 6
            await app.jobs.cancel(inserted.id)
        assert (await app.jobs.wait(inserted.id, PATIENCE)).state == state
    assert at_the_end == [[]]


async def test_an_orphan_of_a_failed_attempt_does_not_run_beside_the_next(pool_app, tmp_path):
    async with pool_app().running(signals=False) as app:
        await finish(app, Do("leave_an_orphan", [str(tmp_path / "orphan")]))
        assert not is_alive((tmp_path / "orphan").read_text())
        pids = [(await finish(app, Do(what))).result for what in ("pid", "fail", "pid")]
    assert pids[0] == pids[2]  # a failure that leaves nothing keeps its child


async def test_a_program_that_is_detached_outlives_the_child(pool_app):
    async with pool_app().running(signals=False) as app:
        pid = (await finish(app, Do("detach"))).result
    assert is_alive(pid)
    os.kill(pid, signal.SIGKILL)


@pytest.fixture
def service(database_url, schema, tmp_path, reaped):
    def start(shutdown_timeout, *jobs):
        settings = {"TRIOQUEUE_DATABASE_URL": database_url, "TRIOQUEUE_SCHEMA": schema}
        return reaped(script(SERVICE, tmp_path, shutdown_timeout, *jobs, **settings))

    return start


@pytest.fixture
def jobs(database_url, schema):
    columns = "state, attempt, crashes, interruptions"
    return lambda: sql(database_url, f"select {columns} from {schema}.jobs order by id")


@pytest.mark.parametrize("to_group", [False, True], ids=["alone", "with its group"])
def test_they_die_with_a_worker_that_is_killed(service, tmp_path, to_group):
    worker, family = service(60, "with_family family busy_regex"), tmp_path / "family"
    worker.expect("fork")
    wait_until(family.exists)
    assert len(living(family)) == 6
    worker.signal(signal.SIGKILL, group=to_group)
    wait_until(lambda: living(family) == [])


def test_they_die_with_a_supervisor_that_is_killed(database_url, schema, tmp_path, reaped):
    (tmp_path / "service.py").write_text(textwrap.dedent(SUPERVISED))
    settings = {"TRIOQUEUE_DATABASE_URL": database_url, "TRIOQUEUE_SCHEMA": schema}
    supervisor = reaped(python("-m", "trioqueue", "run", "service:app", cwd=tmp_path, **settings))
    wait_until((family := tmp_path / "family").exists)
    assert len(living(family)) == 6
    supervisor.signal(signal.SIGKILL)
    wait_until(lambda: living(family) == [])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_they_are_killed_at_the_deadline_and_the_job_is_handed_back(
    service, tmp_path, jobs, number
):
    worker, family = service(0.1, "with_family family busy_regex"), tmp_path / "family"
    wait_until(family.exists)
    worker.signal(number, group=True)
    worker.expect("TIMEOUT")
    assert living(family) == []
    assert jobs() == [("available", 0, 0, 1)]


def test_a_signal_to_every_process_lets_the_job_finish_and_leaves_nothing(service, tmp_path, jobs):
    worker = service(60, "with_family family pid", "wait_for go")
    wait_until((tmp_path / "go.started").exists)
    child, keeper = map(int, (tmp_path / "family").read_text().split()[:2])
    assert psutil.Process(keeper).ppid() == worker.pid
    for pid in child, keeper, worker.pid:  # as systemd does
        os.kill(pid, signal.SIGTERM)
    worker.expect("stopping")
    (tmp_path / "go").touch()
    worker.expect("SUCCESS")
    assert living(tmp_path / "family") == []
    assert jobs() == [("completed", 1, 0, 0)] * 2
