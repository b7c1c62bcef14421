"""Keys through an upgrade, and beside processes of the latest release."""

import pytest
import trio
from any_release import Task

import trioqueue
from support.apps import Work
from trioqueue import Queue


def test_waiting_jobs_keep_their_order_through_the_upgrade(deployment, app):
    deployment.set_up_old_schema()
    deployment.start_old().stop()  # it declares the queues
    old = deployment.start_old(works=False)
    held = old.insert(Task(-1), queue="ordered", key="held", delay=3600)
    behind = old.insert(Task(-2), queue="ordered", key="held")
    ids = [old.insert(Task(n), queue="ordered", key="zyx"[n % 3]) for n in range(30)]
    assert trio.run(app.migrate)
    ids += [old.insert(Task(n), queue="ordered", key="zyx"[n % 3]) for n in range(30, 36)]

    new = deployment.start_new(poll_interval=600)
    for id in ids:
        new.finish(id)
    runs = [run for run in new.runs if run.queue == "ordered"]
    assert sorted(run.n for run in runs[:3]) == [0, 1, 2]
    for first, key in enumerate("zyx"):
        assert [run.n for run in runs if run.key == key] == list(range(first, 36, 3))
    assert len(runs) == 36

    old.call("app.jobs.delete", held)
    new.finish(behind)


async def test_a_queue_cannot_be_made_fair_while_an_old_worker_works_it(deployment, make_app):
    deployment.set_up_old_schema()
    old, app = deployment.start_old(), make_app(queues={"default": Queue(fair=True)})
    app.handler(Work)(lambda job: None)
    with pytest.raises(trioqueue.ConfigurationError, match=rf"default cannot be fair .*{old.pid}"):
        async with app.running(signals=False):
            pass
    old.stop()
    async with app.running(signals=False):
        assert (await app.queues.stats())["default"].fair
