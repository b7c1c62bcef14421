"""Several real processes, some of them killed, judged by their recorded start and end times."""

import itertools

import pytest

import trioqueue
from support.apps import finish_all, until
from support.fleet import Note, Task, grouped, most_at_once, most_starts_within


async def kill_the_latest_to_start(fleet, after_runs):
    await until(lambda: len(fleet.runs) >= after_runs)
    pid = fleet.runs[-1].pid
    await fleet.kill(next(worker for worker in fleet.workers if worker.pid == pid))


async def test_a_limit_of_one_holds_for_eight_processes_that_start_together(app, fleet):
    async with app.connect():
        await app.queues.pause("default")
        inserted = await app.insert_many(Task(n, seconds=0.002) for n in range(200))
        await fleet.start(8, queue="Queue(global_limit=1)", lease=15)
        await app.queues.resume("default")
        await finish_all(app, inserted)
    await fleet.stop_all()
    assert (len(fleet.runs), most_at_once(fleet.runs)) == (200, 1)


async def test_global_and_key_limits_hold_through_retries_and_a_crash(app, fleet):
    await fleet.start(3, queue="Queue(3, global_limit=5, key_limit=2)", lease=2)
    async with app.connect():
        inserted = await app.insert_many(
            trioqueue.Insert(Task(n, 0.02, failures=int(n % 7 == 0)), key=n % 4 or None)
            for n in range(200)
        )
        await kill_the_latest_to_start(fleet, 30)
        await finish_all(app, inserted)
        runs = fleet.runs
        # No slot has leaked.
        await finish_all(app, await app.insert_many([Task(seconds=1)] * 5))
    await fleet.stop_all()
    assert most_at_once(fleet.runs[-5:]) == most_at_once(fleet.runs) == 5
    by_key = grouped(runs, "key")
    assert max(most_at_once(by_key[key]) for key in "123") == 2


async def test_interrupted_jobs_give_their_slots_back_at_once(app, fleet):
    spec = {"queue": "Queue(global_limit=2)", "shutdown_timeout": 0, "lease": 600}
    [first] = await fleet.start(**spec)
    async with app.connect():
        await app.insert_many([Task(seconds=600)] * 3)
        await until(lambda: len(fleet.runs) == 2)
        assert await fleet.stop(first) == 1
        await fleet.start(**spec)
        await until(lambda: len(fleet.runs) == 4)
    assert sorted(run.id for run in fleet.runs) == [1, 1, 2, 2]


@pytest.mark.parametrize("per_key", [False, True])
async def test_a_rate_bounds_the_starts_in_every_window(app, fleet, per_key):
    limit = "key_rate=Rate(5, per=0.5)" if per_key else "rate=Rate(15, per=0.5)"
    await fleet.start(3, queue=f"Queue(4, {limit})", lease=2)
    async with app.connect():
        inserted = await app.insert_many(
            trioqueue.Insert(Task(n, 0.01, failures=n % 2), key=n % 3) for n in range(60)
        )
        await kill_the_latest_to_start(fleet, 20)
        await finish_all(app, inserted)
    await fleet.stop_all()
    groups = grouped(fleet.runs, "key").values() if per_key else [fleet.runs]
    assert len(fleet.runs) >= 90
    assert max(most_starts_within(runs, 0.5) for runs in groups) == (5 if per_key else 15)


def assert_each_key_kept_its_order(runs):
    for of_key in grouped(runs, "key").values():
        assert most_at_once(of_key) == 1
        for earlier, later in itertools.pairwise(of_key):
            assert later.n == earlier.n or (later.n > earlier.n and earlier.succeeded)


async def test_each_key_keeps_its_order_through_retries_crashes_and_shutdowns(app, fleet):
    spec = {"queue": "Queue(4, ordered=True)", "lease": 2, "shutdown_timeout": 0}
    workers = await fleet.start(4, **spec)
    async with app.connect():
        inserted = await app.insert_many(
            trioqueue.Insert(Task(n, 0.01, int(n % 11 == 0)), key=n % 12, priority=-n)
            for n in range(400)
        )
        await kill_the_latest_to_start(fleet, 50)
        await until(lambda: len(fleet.runs) > 150)
        await fleet.stop(next(worker for worker in workers if worker.is_alive))
        jobs = await finish_all(app, inserted)
    await fleet.stop_all()
    assert {job.state for job in jobs} == {"completed"}
    assert most_at_once(fleet.runs) > 4
    assert_each_key_kept_its_order(fleet.runs)


async def test_each_subscription_gets_everything_in_order_across_processes(app, fleet):
    await fleet.start(2, subscriptions=["a", "b"], lease=2)
    await fleet.start(subscriptions=["b", "c"], lease=2)
    await fleet.start(subscriptions=["c"], lease=2)
    notes = app.topic("notes", Note, key="key")
    async with app.connect():
        published = await notes.publish_many(
            Note(n, f"k{n % 10}", 0.01, int(n % 13 == 0)) for n in range(200)
        )
        await kill_the_latest_to_start(fleet, 100)

        async def all_are_delivered():
            return await app.jobs.count(state="completed") == 600

        await until(all_are_delivered)
    await fleet.stop_all()
    assert {message.deliveries for message in published} == {3}
    by_queue = grouped(fleet.runs, "queue")
    assert sorted(by_queue) == ["a@notes", "b@notes", "c@notes"]
    for runs in by_queue.values():
        assert {run.n for run in runs if run.succeeded} == set(range(200))
        assert_each_key_kept_its_order(runs)


async def test_a_repeat_crasher_keeps_its_place_and_its_limit(app, fleet):
    async with app.connect():
        tasks = [Task(0, act="kill"), Task(1)]
        killer, follower = await app.insert_many(tasks, key="k")
        for _ in range(5):
            worker = fleet.launch(queue="Queue(ordered=True, global_limit=1)", lease=0.3)
            await until(lambda: not worker.is_alive)  # noqa: B023
        await fleet.start()
        jobs = await finish_all(app, [killer, follower])
    assert [job.state for job in jobs] == ["discarded", "completed"]
    assert [run.n for run in fleet.runs] == [0] * 5 + [1]
