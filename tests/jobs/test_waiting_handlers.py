"""Handlers that wait for jobs which need the very room that those handlers take."""

import pytest
import trio

from support.apps import kind, until
from trioqueue import Queue
from trioqueue.engine.execute import deadlocks

Parent, Child = kind("parent"), kind("child")


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(deadlocks, "LOOK_EVERY", 0.05)


@pytest.mark.parametrize(
    ("runner", "limit", "remedy"),
    [
        ("trio", {"queues": {"default": Queue(2)}}, "into another queue"),
        ("asyncio", {"queues": {"default": Queue(global_limit=2)}}, "global_limit of 2"),
        (None, {"threads": 2}, "every thread"),
    ],
)
async def test_a_deadlock_is_reported_with_its_remedy_until_it_ends(
    make_app, caplog, runner, limit, remedy
):
    app = make_app(**limit)
    app.handler(Child)(lambda job: None)

    async def waits(job):
        await app.jobs.wait(job.args.n)

    def blocks(job):
        app.sync.jobs.wait(job.args.n)

    app.handler(Parent, runner=runner)(waits if runner else blocks)

    async def problem():
        return next(each.detail for each in await app.diagnose() if each.check == "workers")

    async def says(words):
        return words in await problem()

    async with app.running(signals=False):
        children = await app.insert_many([Child()] * 2, delay=600)
        parents = await app.insert_many([Parent(child.id) for child in children])
        await until(lambda: app.jobs.count(state="running"))
        await trio.sleep(0.2)
        assert "deadlocked" not in caplog.text  # those are not due yet

        for child in children:
            await app.jobs.retry(child.id)
        await until(lambda: says("handlers of parent are deadlocked"))
        assert remedy in await problem()
        [logged] = [each for each in caplog.records if each.levelname == "ERROR"]
        assert remedy in logged.getMessage()

        await app.jobs.cancel(children[0].id)
        for parent in parents:
            await app.jobs.wait(parent.id)
        await until(lambda: says("none reports a problem"))
