"""Every queue is pruned, and an attempt that has ended keeps no memory."""

import gc
import traceback
import weakref

import pytest
import trio

import trioqueue
from support.apps import Work, finish, finish_all, kind, until


def working(app, cls=Work):
    @app.handler(cls)
    async def work(job):
        pass

    return app


async def pruned(app, id):
    async def is_gone():
        return not await app.jobs.count(ids=[id])

    await until(is_gone)


async def test_queues_that_nobody_works_are_pruned_by_their_own_retention(make_app):
    Kept, Brief = kind("kept", queue="kept"), kind("brief", queue="brief")
    for keep in 0.1, 3600:  # the later declaration wins
        async with working(make_app(keep_completed=keep), Kept).running(signals=False):
            pass
    async with (app := working(make_app(keep_completed=3600), Kept)).running(signals=False):
        kept = await finish(app, Kept())

    app = working(make_app(keep_completed=1), Brief)
    topic = app.topic("news", Work)

    @topic.subscribe("reader")
    async def read(message):
        pass

    async with app.running(signals=False):
        await topic.publish(Work())
        await app.insert(Brief())
        brief = await finish_all(app, await app.jobs.list(after=kept.id))

    async with (app := make_app(keep_completed=0.1, keep_cancelled=0.1)).running(signals=False):
        never_worked = await app.jobs.cancel((await app.insert(Work(), queue="typo")).id)
        for job in *brief, never_worked:
            await pruned(app, job.id)
        assert await app.jobs.ids() == [kept.id]


class Local:
    """Stands for a large local variable."""


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def fail(how):
    match how:
        case "snooze":
            raise trioqueue.Snooze(3600)
        case "cancel":
            raise trioqueue.CancelJob("no use") from KeyError()
        case "cancel in a group":
            raise ExceptionGroup("as from a nursery", [trioqueue.CancelJob("no use")])
        case "group":
            raise ExceptionGroup("several", [KeyError(), ValueError()])
    raise ConnectionError


class ReadsLocals(trioqueue.Plugin):
    """As an error tracker does."""

    def on_event(self, event):
        for frame, _ in traceback.walk_tb(event.error and event.error.__traceback__):
            repr(list(frame.f_locals))


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("runner", ["trio", "asyncio", "thread", "a plugin that reads locals"])
async def test_an_attempts_locals_are_freed_however_it_ends(make_app, runner):
    app = make_app(plugins=[ReadsLocals()] if " " in runner else [])
    Short, alive, begun = kind(timeout=0.5, max_attempts=1), weakref.WeakValueDictionary(), set()
    ways = ["error", "snooze", "cancel", "cancel in a group", "group"]
    ways += ["timeout"] * (runner == "trio")

    def work(job):
        local = alive[ways[job.args.n]] = Local()  # noqa: F841
        begun.add(job.id)
        fail(ways[job.args.n])

    async def work_async(job):
        if ways[job.args.n] == "timeout":
            local = alive["timeout"] = Local()  # noqa: F841
            begun.add(job.id)
            await trio.sleep_forever()
        work(job)

    app.handler(Short, runner="asyncio" if runner == "asyncio" else None)(
        work if runner == "thread" else work_async
    )
    async with app.running(signals=False):
        await app.insert_many(map(Short, range(len(ways))))
        await until(lambda: len(begun) == len(ways))
        with trio.move_on_after(5):
            await until(lambda: not alive)
        assert list(alive) == []
