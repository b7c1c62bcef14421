"""How the pool starts, reuses and replaces its children, and what one bad job can cost."""

import os
import signal

import psutil
import pytest

import trioqueue
from support.apps import PATIENCE, Work, finish, finish_all, until
from support.child_work import Do
from support.in_child import is_alive

MEMORY = "200MB"


async def test_children_start_when_needed_and_are_reused_up_to_the_size(pool_app, tmp_path, caplog):
    app = pool_app(2)
    app.handler(Work)(lambda job: len(psutil.Process().children()))
    before = len(psutil.Process().children())
    async with app.running(signals=False):
        assert (await finish(app, Work())).result == before
        jobs = await finish_all(app, await app.insert_many([Do("meet", [str(tmp_path), 2])] * 50))
    seen = {tuple(job.result) for job in jobs}
    assert len(seen) == 2
    assert all(pid == group != os.getpid() and not is_alive(pid) for pid, group in seen)
    assert app.shutdown.result is trioqueue.ShutdownResult.SUCCESS
    assert "child process" not in caplog.text


async def test_a_full_pool_leaves_its_jobs_to_others_and_holds_up_no_other_kind(pool_app, tmp_path):
    app, go = pool_app(), tmp_path / "go"
    app.handler(Work)(lambda job: None)
    async with app.running(signals=False):
        waiting = await app.insert_many([Do("wait_for", [str(go)])] * 5)
        await until(go.with_suffix(".started").exists)
        assert (await finish(app, Work())).state == "completed"
        assert await app.jobs.count(state="running") == 1
        go.touch()
        assert {job.state for job in await finish_all(app, waiting)} == {"completed"}


async def test_a_child_is_replaced_after_max_jobs(pool_app):
    async with pool_app(max_jobs=2).running(signals=False) as app:
        pids = [(await finish(app, Do("pid"))).result for _ in range(3)]
        assert pids[0] == pids[1] != pids[2]
        await until(lambda: not is_alive(pids[0]))


async def test_a_child_that_will_not_exit_is_killed_and_reported(pool_app, caplog):
    async with pool_app(max_jobs=1, flush_grace=0.5).running(signals=False) as app:
        job = await finish(app, Do("leave_a_thread"))
        await until(lambda: "a thread that a handler left running" in caplog.text)
        assert (job.state, is_alive(job.result)) == ("completed", False)


async def test_a_child_that_leaks_is_replaced_before_it_costs_a_job(pool_app):
    async with pool_app(max_memory=MEMORY).running(signals=False) as app:
        jobs = [await finish(app, Do("keep_memory", [20])) for _ in range(9)]
    assert {job.state for job in jobs} == {"completed"}
    assert 2 <= len({job.result for job in jobs}) <= 3


@pytest.mark.parametrize(
    ("what", "error", "place"),
    [
        ("segfault", "was killed by signal 11 (SIGSEGV) while running it", "ctypes.string_at(0)"),
        ("segfault_far_down", "(SIGSEGV) while running it", "ctypes.string_at(0)"),
        ("exit_at_once", "exited with 3 while running it", ""),
        ("become_another_program", "closed its socket to the worker", ""),
        ("kill_keeper", "was killed by signal 9 (SIGKILL)", ""),
        ("eat_memory", "MB, which is over the max_memory of 200 MB", "in eat_memory"),
        ("eat_memory_in_a_subprocess", "over the max_memory of 200 MB", "subprocess.run("),
    ],
)
async def test_a_job_that_ends_its_process_costs_that_attempt_alone(
    pool_app, tmp_path, what, error, place
):
    go = tmp_path / "go"
    async with pool_app(2, max_memory=MEMORY).running(signals=False) as app:
        neighbour = await app.insert(Do("wait_for", [str(go)]))
        failed = await finish(app, Do(what))
        go.touch()
        others = await finish_all(app, [neighbour, await app.insert(Do("pid"))])
    assert (failed.state, failed.attempt, failed.crashes) == ("discarded", 1, 0)
    assert "ProcessFailed: the job's process" in failed.errors[0].error
    assert error in failed.errors[0].error
    assert place in failed.errors[0].traceback
    assert [(job.state, job.errors, job.crashes) for job in others] == [("completed", [], 0)] * 2


async def test_a_busy_regex_is_killed_at_its_timeout_and_shows_its_line(pool_app):
    app = pool_app(job_timeout=0.5)
    app.handler(Work)(lambda job: None)
    async with app.running(signals=False):
        busy, after = await app.insert_many([Do("busy_regex"), Do("pid")])
        assert (await finish(app, Work())).state == "completed"
        busy, after = await finish_all(app, [busy, after])
    assert "outlived its timeout of 0.5 s" in busy.errors[0].error
    assert 're.match(r"(a+)+$"' in busy.errors[0].traceback
    assert (after.state, after.errors) == ("completed", [])


async def test_a_limit_below_what_the_app_needs_says_so(pool_app):
    async with pool_app(max_memory="10MB").running(signals=False) as app:
        job = await finish(app, Do("pid"))
    assert "before its first job, which is over the max_memory of 10 MB" in job.errors[0].error


async def test_a_child_that_dies_while_idle_costs_no_attempt(pool_app, caplog, tmp_path):
    async with pool_app().running(signals=False) as app:
        first = (await finish(app, Do("pid"))).result
        os.kill(first, signal.SIGKILL)
        await until(lambda: "an idle child process has ended" in caplog.text)

        # Stopped, it is sent a job that it never reads.
        second = (await finish(app, Do("pid"))).result
        os.kill(second, signal.SIGSTOP)
        async with app.events() as events:
            inserted = await app.insert(Do("pid"))
            await until(lambda: (event := events.take_nowait()) and event.job.id == inserted.id)
        os.kill(second, signal.SIGKILL)
        job = await app.jobs.wait(inserted.id, PATIENCE)
    assert (job.state, job.errors) == ("completed", [])


async def test_a_child_that_cannot_be_started_fails_the_attempt_alone(pool_app, monkeypatch):
    async with pool_app().running(signals=False) as app:
        with monkeypatch.context() as patch:
            patch.setattr("sys.executable", "/nowhere/python")
            failed = await finish(app, Do("pid"))
        assert (await finish(app, Do("pid"))).state == "completed"
    assert "could not be run: FileNotFoundError" in failed.errors[0].error


async def test_a_handler_has_its_process_to_itself(pool_app):
    large = "é" * 3_000_000
    calls = [Do("use_multiprocessing"), Do("use_an_alarm"), Do("echo", [large])]
    async with pool_app().running(signals=False) as app:
        jobs = await finish_all(app, await app.insert_many(calls))
    assert [job.result for job in jobs] == [[1, 2], "rang", large]
