"""Jobs that have been in crashes, beside a process of the latest release."""

import trio
from any_release import Task

from support.deaths import die_holding
from support.processes import wait_until


def test_an_old_rescuer_discards_no_job_for_the_deaths_of_new_workers(deployment, app):
    async def suffer_four_deaths():
        async with app.connect():
            ids = [each.id for each in await app.insert_many([Task(gate="go")] * 32)]
            for _ in range(4):
                await die_holding(app, ids, after=600)
            # As many as may now run together.
            await app.jobs.delete_many(ids=ids[4:])
        return ids[:4]

    deployment.set_up_old_schema()
    assert trio.run(app.migrate)
    ids = trio.run(suffer_four_deaths)

    victim = deployment.start_new(lease=2)
    wait_until(
        lambda: deployment.sql("select 1 from {schema}.worker where cardinality(started) = 4")
    )
    victim.process.kill()
    victim.process.wait()
    deployment.open_gate("go")

    rescuer = deployment.start_old(lease=2)
    assert [rescuer.finish(id)["crashes"] for id in ids] == [5] * 4
