import asyncio
import threading

import pytest
import trio

import trioqueue
from support.apps import PATIENCE, Work, finish, finish_all
from trioqueue import UsageError, current_job, testing


def current_id():
    return current_job().id


async def on_trio(job):
    return [current_id(), await trio.to_thread.run_sync(current_id)]


async def on_asyncio(job):
    return [current_id(), await asyncio.to_thread(current_id)]


def in_a_thread(job):
    return [current_id(), job.sync.step("id", current_id)]


@pytest.mark.parametrize(
    ("handler", "runner"),
    [(on_trio, None), (on_asyncio, "asyncio"), (in_a_thread, None), (in_a_thread, "process")],
)
async def test_it_is_the_running_job_anywhere_under_a_handler(app, handler, runner):
    app.handler(Work, runner=runner)(handler)
    async with app.running():
        jobs = await finish_all(app, await app.insert_many([Work()] * 20))
        with pytest.raises(UsageError, match="no job is running here"):
            current_job()
    assert [job.result for job in jobs] == [[job.id] * 2 for job in jobs]
    assert (await testing.perform(app, Work())).result == [1, 1]


async def test_a_thread_that_outlives_its_job_never_sees_the_next_one(make_app):
    app = make_app(queues={"default": trioqueue.Queue(1)})
    next_began, answered, seen = threading.Event(), threading.Event(), []

    def linger():
        next_began.wait(PATIENCE)
        seen.append(current_id())
        answered.set()

    @app.handler(Work)
    async def work(job):
        if job.args.n == 0:
            with trio.move_on_after(0.05):
                await trio.to_thread.run_sync(linger, abandon_on_cancel=True)
        else:
            next_began.set()
            await trio.to_thread.run_sync(answered.wait, PATIENCE)

    async with app.running():
        first = await finish(app, Work(0))
        await finish(app, Work(1))
    assert seen == [first.id]
