"""Leaves a job running in a process that has died."""

from support.processes import script

_SOURCE = """
    import os, trio, trioqueue
    from support.apps import Work

    app = trioqueue.App(lease=1)
    app.handler(Work)(lambda job: os._exit(9))

    async def main():
        async with app.running():
            await app.insert(Work())
            await trio.sleep_forever()

    trio.run(main)
"""


def crash_in_a_job(folder, database_url, schema):
    """The job is a `Work`, in the default queue."""
    settings = {"TRIOQUEUE_DATABASE_URL": database_url, "TRIOQUEUE_SCHEMA": schema}
    with script(_SOURCE, folder, **settings) as worker:
        assert worker.wait() == 9
