"""With `fair=True`, the keys of one priority take turns."""

from collections import Counter

import pytest
import trio

from support.apps import Work, finish_all, until
from trioqueue import Insert, Queue


async def keys_in_running_order(make_app, queue, jobs):
    app, ran = make_app(queues={"default": queue}), []

    @app.handler(Work)
    async def work(job):
        ran.append((job.key, job.args.n))

    async with app.connect():
        inserted = await app.insert_many(jobs)
    async with app.running(signals=False):
        assert (await app.queues.stats())["default"].fair
        await finish_all(app, inserted)
    for key in {key for key, _ in ran}:
        assert [n for its, n in ran if its == key] == sorted(n for its, n in ran if its == key)
    return [key for key, _ in ran]


@pytest.mark.parametrize(
    "queue",
    [Queue(1, fair=True), Queue(fair=True), Queue(1, fair=True, global_limit=1, ordered=True)],
    ids=["one slot", "many slots", "ordered"],
)
async def test_keys_take_turns_and_jobs_with_no_key_count_as_one(make_app, queue):
    sizes = {"large": 300, None: 100, "small": 20}
    jobs = [Insert(Work(n), key=key) for key, size in sizes.items() for n in range(size)]
    keys = await keys_in_running_order(make_app, queue, jobs)
    for end in range(1, 61):
        counts = Counter(keys[:end])
        assert max(counts[key] for key in sizes) - min(counts[key] for key in sizes) <= 1
    assert Counter(keys[60:220]) == {"large": 80, None: 80}


async def test_a_better_priority_goes_first_whoever_had_the_last_turn(make_app):
    jobs = [Insert(Work(n), key=key, priority=1) for key in "ab" for n in range(5)]
    jobs += [Insert(Work(n), key="urgent") for n in range(5)]
    keys = await keys_in_running_order(make_app, Queue(1, fair=True), jobs)
    assert keys == ["urgent"] * 5 + ["a", "b"] * 5


async def test_a_key_that_is_alone_has_every_slot_and_a_newcomer_the_next_but_one(make_app):
    app, started = make_app(queues={"default": Queue(10, fair=True)}, shutdown_timeout=0), []
    leave = trio.Semaphore(0)

    @app.handler(Work)
    async def work(job):
        started.append(job.key)
        await trio.sleep(0.11)  # too slow to be prefetched
        await leave.acquire()

    async with app.running(signals=False):
        await app.insert_many([Work()] * 5000, key="large")
        await until(lambda: len(started) == 10)
        await app.insert(Work(), key="small")
        leave.release()
        leave.release()
        await until(lambda: len(started) == 12)
    assert "small" in started[10:]


async def test_a_subscription_can_be_fair(app):
    topic, seen = app.topic("events", Work, key="n"), []

    @topic.subscribe("reader", fair=True, ordered=False, concurrency=1)
    async def read(message):
        seen.append(message.data.n)

    async with app.running(signals=False):
        await topic.publish_many([Work(1)] * 50 + [Work(2)] * 3)
        await until(lambda: len(seen) == 53)
    assert seen[:6] == [1, 2] * 3
