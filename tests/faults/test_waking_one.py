"""An insert wakes one worker of many, and no job is stranded if that one cannot take it."""

import signal

import pytest
import trio

from support.apps import finish, finish_all, until
from support.fleet import Task

# Neither the usual poll nor a rescue can find a job within a test's time.
SETTINGS = {"poll_interval": 600, "lease": 600, "reports_claims": True}
WORKERS, JOBS = 3, 20


def claims(fleet):
    return sum(worker.lines.count("claim") for worker in fleet.workers)


async def chosen_worker(app, fleet, **spec):
    """Starts the workers, and gives the one that is woken once the others stand by."""
    workers = {worker.pid: worker for worker in await fleet.start(WORKERS, **SETTINGS, **spec)}
    with trio.fail_after(60):
        while True:
            before = claims(fleet)
            pids = {(await finish(app, Task())).result for _ in range(JOBS)}
            if len(pids) == 1 and claims(fleet) - before < 1.5 * JOBS:
                return workers[pids.pop()]


@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL, signal.SIGTERM])
async def test_another_takes_over_from_one_that_is_frozen_dead_or_leaving(app, fleet, fate):
    async with app.connect():
        chosen = await chosen_worker(app, fleet)
        await app.insert(Task(n=1, seconds=3))
        await until(lambda: any(run.n == 1 for run in fleet.runs))
        chosen.signal(fate)
        if fate == signal.SIGTERM:
            await trio.to_thread.run_sync(chosen.wait)
        for _ in range(3):
            assert (await finish(app, Task())).result != chosen.pid


async def test_others_take_what_a_full_one_cannot(app, fleet):
    async with app.connect():
        await chosen_worker(app, fleet, queue="Queue(2)")
        for _ in range(2 * WORKERS):
            await app.insert(Task(n=1, seconds=600))
        await until(lambda: sum(run.n == 1 for run in fleet.runs) == 2 * WORKERS)


async def test_slow_jobs_spread_though_one_worker_has_room_for_all(app, fleet):
    async with app.connect():
        await chosen_worker(app, fleet)
        with trio.fail_after(30):
            while len({run.pid for run in fleet.runs if run.n == 1}) < WORKERS:
                await app.insert(Task(n=1, seconds=600))
                await trio.sleep(0.4)  # fewer than the 100 that one worker takes


async def test_a_worker_that_stands_by_still_hears_of_a_cancellation(app, fleet):
    async with app.connect():
        await chosen_worker(app, fleet, queue="Queue(2)")
        jobs = await app.insert_many([Task(n=1, seconds=600)] * 2 * WORKERS)
        await until(lambda: sum(run.n == 1 for run in fleet.runs) == 2 * WORKERS)
        await app.jobs.cancel_many(state="running")
        assert {job.state for job in await finish_all(app, jobs)} == {"cancelled"}
