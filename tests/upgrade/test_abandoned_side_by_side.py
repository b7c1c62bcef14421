"""A job that a shutdown left running, beside a process of the latest release."""

import threading

import trio
from any_release import Task


def test_an_old_rescuer_counts_no_crash_for_a_handler_that_outlasted_a_shutdown(deployment, app):
    async def abandon():
        async with app.running(signals=False):
            job = await app.insert(Task())
            await trio.to_thread.run_sync(started.wait)
        return job.id

    started, released = threading.Event(), threading.Event()
    deployment.set_up_old_schema()
    app.configure(shutdown_timeout=0, flush_grace=1)

    @app.handler(Task)
    def hangs(job):
        started.set()
        released.wait()

    id = trio.run(abandon)
    released.set()
    deployment.sql("update {schema}.worker set lease = '0'")
    job = deployment.start_old().finish(id)
    assert (job["attempt"], job["crashes"], job["interruptions"]) == (1, 0, 1)
