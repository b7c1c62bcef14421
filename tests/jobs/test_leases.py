"""Processes that die, freeze or block."""

import signal
import time
from contextlib import suppress

import psycopg

from support.apps import finish_all, private, sql, until
from support.fleet import Task, grouped


async def test_a_killed_workers_job_runs_again_with_no_attempt_used(app, fleet):
    [first] = await fleet.start()
    async with app.connect():
        id = (await app.insert(Task(seconds=1), max_attempts=1)).id
        await until(lambda: fleet.runs)
        await fleet.kill(first)
        [second] = await fleet.start()
        job = await app.jobs.wait(id, 30)
    assert (job.state, job.result, job.attempt, job.crashes) == ("completed", second.pid, 1, 1)
    assert job.errors == []


async def test_a_frozen_workers_late_result_changes_nothing(app, fleet):
    [first] = await fleet.start()
    async with app.connect():
        quick, slow = await app.insert_many([Task(seconds=1), Task(seconds=600)])
        await until(lambda: len(fleet.runs) == 2)
        first.signal(signal.SIGSTOP)
        [second] = await fleet.start(shutdown_timeout=0)
        finished = await app.jobs.wait(quick.id, 30)
        assert finished.result == second.pid

        first.signal(signal.SIGCONT)
        first.expect_log("lost its lease")
        # Its other handler is cancelled, and it goes on working.
        first.expect('^."end"', 2)
        await app.jobs.cancel(slow.id)
        await fleet.stop(second)
        assert (await finish_all(app, [await app.insert(Task())]))[0].result == first.pid
        assert await app.jobs.get(quick.id) == finished


async def test_a_handler_that_blocks_the_loop_keeps_its_job(app, fleet):
    await fleet.start(2)
    async with app.connect():
        [job] = await finish_all(app, [await app.insert(Task(seconds=4, act="block"))])
    assert (job.state, job.crashes, len(fleet.runs)) == ("completed", 0, 1)


async def test_results_that_race_a_rescue_never_reopen_a_job(app, fleet, database_url, schema):
    await fleet.start(2, queue="Queue(500)")
    finished = f"select id, result, finished_at from {schema}.jobs where state = 'completed'"
    async with app.connect():
        inserted = await app.insert_many(Task(n, seconds=0.5 + n / 2000) for n in range(1000))
        seen = set(await until(lambda: sql(database_url, finished)))
        sql(database_url, f"update {schema}.worker set lost = true")
        seen |= set(sql(database_url, finished))
        jobs = await finish_all(app, inserted)
    assert seen <= set(sql(database_url, finished))
    assert {job.state for job in jobs} == {"completed"}
    assert any(job.crashes or job.interruptions for job in jobs)


async def test_workers_with_wrong_clocks_follow_the_databases(app, fleet):
    await fleet.start(skew=600, every=0.5, lease=2)
    await fleet.start(skew=-600, every=0.5, lease=2)
    async with app.connect():
        began = time.monotonic()
        inserted = await app.insert_many([Task(1, seconds=3)] * 150, delay=1)
        jobs = await finish_all(app, inserted)
        ticks = [job.run_at for job in await app.jobs.list(limit=1000) if job.args["n"] == 0]
    runs = grouped(fleet.runs, "n")[1]
    assert min(run.start for run in runs) >= began + 1
    assert len({run.pid for run in runs}) == 2
    assert (len(runs), {job.crashes for job in jobs}) == (150, {0})
    assert len(ticks) == len(set(ticks)) >= 6


async def test_a_worker_frozen_in_the_middle_of_a_reply_loses_its_locks(
    make_app, fleet, database_url, schema
):
    """A claim that cannot send its rows cannot commit, and holds its jobs locked."""
    app = make_app()
    async with app.connect():
        [first] = await fleet.start()
        first.signal(signal.SIGSTOP)
        [(worker,)] = sql(database_url, f"select id from {schema}.worker")
        inserted = await app.insert_many([Task()] * 3)
        request = '[{"queue": "default", "kinds": ["task"], "wanted": 3, '
        request += '"after_priority": -1, "after_run_at": 0, "after_id": 0}]'
        with suppress(psycopg.OperationalError), psycopg.connect(database_url) as stuck:
            claim = f"select * from {private(schema, 'claim_jobs')}({worker}, 1000, %s, null)"
            [(_, _, ids, *_)] = stuck.execute(claim, [request]).fetchall()
            assert len(ids) == 3
            await fleet.start()
            jobs = await finish_all(app, inserted)
    assert {job.state for job in jobs} == {"completed"}
