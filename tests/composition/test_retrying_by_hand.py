"""A job that an operator retries keeps its unique key, its limits and its inputs."""

import pytest
import trio

import trioqueue
from support.apps import Work, finish, finish_all, kind, reaches, until
from trioqueue import Unique

Total = kind("total", max_attempts=1)


async def cancelled(app, args, **options):
    return await app.jobs.cancel((await app.insert(args, **options)).id)


async def test_retried_duplicates_of_a_running_unique_kind_run_one_at_a_time(app):
    Sole, mended = kind(unique=Unique(running=True), max_attempts=1), trio.Event()

    @app.handler(Sole)
    async def work(job):
        if not job.errors:
            raise ConnectionError
        await mended.wait()

    async with app.running(signals=False):
        first, *others = [(await finish(app, Sole())).id for _ in range(3)]
        assert await app.jobs.retry_many(state="discarded") == 1
        await reaches(app, first, "running")
        assert await app.jobs.ids(state="discarded") == others
        again = await app.insert(Sole())
        assert (again.id, again.duplicate) == (first, True)
        with pytest.raises(trioqueue.DuplicateJob, match=f"job {first}, is unfinished"):
            await app.jobs.retry(others[0])

        mended.set()
        await app.jobs.wait(first)
        await app.jobs.retry(others[0])
        assert (await app.jobs.wait(others[0])).state == "completed"


@pytest.mark.parametrize("unique", [Unique(), Unique(running=True), Unique(fields=["n"])])
async def test_a_job_that_never_started_takes_its_key_back_each_time(app, unique):
    Sole = kind(unique=unique)
    async with app.connect():
        old = await cancelled(app, Sole())
        new = await app.insert(Sole())
        with pytest.raises(trioqueue.DuplicateJob):
            await app.jobs.retry(old.id)
        for winner, loser in (old, new), (new, old), (old, new):
            await app.jobs.cancel(loser.id)
            await app.jobs.retry(winner.id)
            assert (await app.insert(Sole())).id == winner.id


async def test_concurrent_retries_of_duplicates_revive_one(app):
    Sole, counts = kind(unique=Unique()), []

    async def retry(id):
        counts.append(await app.jobs.retry_many(ids=[id]))

    async with app.connect():
        jobs = [await cancelled(app, Sole()) for _ in range(6)]
        async with trio.open_nursery() as nursery:
            for job in jobs:
                nursery.start_soon(retry, job.id)
        assert sum(counts) == await app.jobs.count(state="available") == 1
        assert await app.jobs.count(state="cancelled") == 5


async def test_a_retried_job_keeps_its_window_and_its_options(app):
    Rare = kind(unique=Unique(period=10**9))
    options = {"queue": "q", "priority": 3, "key": "k", "tags": ("a",), "metadata": {"b": 1}}
    async with app.connect():
        job = await app.jobs.retry((await cancelled(app, Rare(), **options)).id)
        assert {name: getattr(job, name) for name in options} == options
        assert (await app.insert(Rare())).id == job.id


def handle_sums(app, fails=lambda job: False):
    """A part's result is `n` times the number of its attempt."""

    @app.handler(Work)
    async def part(job):
        return job.args.n * job.attempt

    @app.handler(Total)
    async def total(job):
        if fails(job):
            raise ConnectionError
        return sum(each.result for each in await job.dependencies())


async def test_results_are_kept_for_a_discarded_dependant_until_it_has_completed(make_app):
    app = make_app(keep_completed=0.2)
    handle_sums(app, fails=lambda job: not job.errors)
    async with app.running(signals=False), app.events() as events:
        async with app.transaction() as conn:
            parts = await app.insert_many([Work(10), Work(20)], conn=conn)
            whole = await app.insert(Total(), after=parts, conn=conn)
        await reaches(app, whole.id, "discarded")
        bystander = await app.insert(Work())

        async def count_is(count, **filters):
            return await app.jobs.count(**filters) == count

        await until(lambda: count_is(0, ids=[bystander.id]))
        assert await app.jobs.count(kind="work") == 2

        await app.jobs.retry(whole.id)
        await until(lambda: count_is(0))
        *_, last = iter(events.take_nowait, None)
        assert (last.job.id, last.type) == (whole.id, "completed")


@pytest.mark.parametrize("has_ended", [False, True], ids=["waiting", "retried"])
async def test_a_job_whose_input_was_deleted_is_discarded_naming_it(app, has_ended):
    handle_sums(app)
    async with app.running(signals=False):
        parts = await finish_all(app, await app.insert_many([Work(10), Work(20)]))
        ids = [part.id for part in parts]
        whole = await app.insert(Total(), after=ids, delay=3600, max_attempts=9)
        if has_ended:
            await app.jobs.retry(whole.id)
            assert (await app.jobs.wait(whole.id)).result == 30
        await app.jobs.delete(ids[1])
        await app.jobs.retry(whole.id)
        job = await app.jobs.wait(whole.id, 30)
    assert job.state == "discarded"
    [error] = job.errors
    assert f"depends on job {ids[1]}, which has been deleted or pruned" in error.error


@pytest.mark.parametrize("dependant", ["waiting", "cancelled", "completed"])
async def test_a_job_waits_again_for_an_input_that_is_retried(app, dependant):
    handle_sums(app)
    async with app.running(signals=False):
        part = await finish(app, Work(10), queue="default")
        whole = await app.insert(Total(), after=[part.id], delay=3600)
        if dependant == "cancelled":
            await app.jobs.cancel(whole.id)
        elif dependant == "completed":
            await app.jobs.retry(whole.id)
            await app.jobs.wait(whole.id)
        await app.queues.pause("default")
        await app.jobs.retry(part.id)
        assert (await app.jobs.retry(whole.id)).state == "pending"
        await app.queues.resume("default")
        assert (await app.jobs.wait(whole.id, 30)).result == 20


async def test_a_whole_cancelled_graph_can_be_retried_at_once(app):
    handle_sums(app)
    async with app.running(signals=False):
        part = await app.insert(Work(10), delay=3600)
        middle = await app.insert(Total(), after=[part])
        last = await app.insert(Total(), after=[middle, part])
        await app.jobs.cancel(part.id)
        await reaches(app, last.id, "cancelled")
        assert await app.jobs.retry_many(state="cancelled") == 3
        assert (await app.jobs.wait(last.id, 30)).result == 20


async def test_an_input_that_is_retried_under_a_running_job_fails_it_by_name(app):
    started, retried = trio.Event(), trio.Event()

    @app.handler(Work)
    async def part(job):
        if job.attempt > 1:
            raise trioqueue.Snooze(3600)

    @app.handler(Total)
    async def total(job):
        started.set()
        await retried.wait()
        await job.dependencies()

    async with app.running(signals=False):
        first = await app.insert(Work())
        whole = await app.insert(Total(), after=[first])
        await started.wait()
        await app.jobs.retry(first.id)
        retried.set()
        job = await app.jobs.wait(whole.id, 30)
    assert f"job {first.id}, which has no result: it was retried" in job.errors[0].error
