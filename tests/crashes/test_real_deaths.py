"""Processes that really die, with nothing but the test to start them again."""

from collections import Counter
from contextlib import asynccontextmanager

import pytest
import trio

from support.apps import finish_all, sql, until
from support.fleet import Task

pytestmark = pytest.mark.timeout(300)


@asynccontextmanager
async def restarting(fleet, lifetime=None, **spec):
    """Keeps one worker alive. It is killed `lifetime` seconds after it is ready."""

    async def restart():
        while True:
            worker = fleet.launch(lease=0.3, **spec)
            if lifetime is not None:
                await until(lambda: "ready" in worker.lines)  # noqa: B023
                await trio.sleep(lifetime)
                worker.kill()
            await until(lambda: not worker.is_alive, 280)  # noqa: B023

    async with trio.open_nursery() as nursery:
        nursery.start_soon(restart)
        yield
        nursery.cancel_scope.cancel()


async def test_the_jobs_that_kill_their_process_are_discarded_and_all_others_finish(app, fleet):
    tasks = [Task(n, seconds=0.3) for n in range(40)]
    tasks[8], tasks[30] = Task(8, act="kill"), Task(30, seconds=0.1, act="segfault")
    async with app.connect(), restarting(fleet, queue="Queue(16)"):
        inserted = await app.insert_many(tasks, max_attempts=1)
        jobs = [await app.jobs.wait(each.id, 280) for each in inserted]
    culprits = [job for job in jobs if job.state != "completed"]
    assert [(job.args["n"], job.state) for job in culprits] == [(8, "discarded"), (30, "discarded")]
    assert all("it kills its process" in job.errors[-1].error for job in culprits)

    runs = fleet.runs
    starts = Counter(run.id for run in runs)
    for job in jobs:
        assert job.crashes + job.attempt <= starts[job.id]
        assert job.crashes + job.attempt + job.interruptions >= starts[job.id]
    log = "\n".join(worker.log for worker in fleet.workers)
    for job in culprits:
        last = [run for run in runs if run.id == job.id][-1]
        assert [run for run in runs if run.pid == last.pid and run.end > last.start] == [last]
        assert f"job {job.id} (task) is a suspect" in log
        assert f"job {job.id} (task) is discarded: it kills its process" in log


async def test_prefetched_jobs_that_never_started_are_not_charged(app, fleet):
    tasks = [Task(n, act="kill once" if n == 1500 else "") for n in range(2000)]
    async with app.connect(), restarting(fleet, queue="Queue(4)"):
        inserted = await app.insert_many(tasks)
        jobs = await finish_all(app, inserted)
    died = {run.id for run in fleet.runs if run.pid == fleet.workers[0].pid}
    assert {job.state for job in jobs} == {"completed"}
    assert any(job.interruptions for job in jobs if job.id not in died)
    assert {job.id for job in jobs if job.crashes} <= died


async def test_jobs_that_had_started_are_charged(app, fleet, database_url, schema):
    [first] = await fleet.start()
    async with app.connect():
        inserted = await app.insert_many([Task(seconds=600, act="steps")] * 3)
        reported = f"select id from {schema}.worker where cardinality(started) = 3"
        await until(lambda: sql(database_url, reported))
        await fleet.kill(first)
        [second] = await fleet.start()
        jobs = await finish_all(app, inserted)
    assert {(job.state, job.crashes, job.interruptions) for job in jobs} == {("completed", 1, 0)}
    second.expect_log("rescued 3 jobs from a process that has died; 3 are known to have started")


async def test_a_job_outlasts_a_machine_that_is_killed_again_and_again(app, fleet):
    async def has_suffered():
        job = await app.jobs.get(id)
        return job if job.crashes >= 5 or job.state.is_final else None

    async with app.connect(), restarting(fleet, lifetime=0.6):
        id = (await app.insert(Task(seconds=600))).id
        job = await until(has_suffered, 280)
    assert (job.state.is_final, job.errors) == (False, [])
