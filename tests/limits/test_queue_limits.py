import pytest
import trio

import trioqueue
from support.apps import Work, finish, finish_all, reaches, until
from trioqueue import Insert, Queue, Rate


def gated(app):
    """Jobs with a negative `n` wait for the gate."""
    gate, started = trio.Event(), []

    @app.handler(Work)
    async def work(job):
        started.append(job.args.n)
        if job.args.n < 0:
            await gate.wait()

    return gate, started


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Queue(0), "concurrency"),
        (lambda: Queue(global_limit=0), "global_limit"),
        (lambda: Queue(key_limit=1.5), "key_limit"),
        (lambda: Queue(rate=100), r"Rate\(100, per=60\)"),
        (lambda: Queue(ordered=True, key_limit=2), "one at a time"),
        (lambda: Queue(ordered="yes"), "ordered"),
        (lambda: Queue(fair=1), "fair must be True or False"),
        (lambda: Rate(0, per=1), "limit"),
        (lambda: Rate(1, per=0), "per"),
    ],
)
def test_a_limit_that_makes_no_sense_is_refused(declare, message):
    with pytest.raises(trioqueue.ConfigurationError, match=message):
        declare()


async def test_the_latest_declaration_wins_and_omitting_a_queue_lifts_nothing(make_app):
    async def declare(queues):
        async with make_app(queues=queues).running(signals=False) as app:
            return (await app.queues.stats())["default"]

    first = await declare({"default": Queue(global_limit=2, rate=Rate(5, per=60))})
    assert (first.global_limit, first.rate) == (2, Rate(5, per=60))
    assert (await declare({})).global_limit == 2

    app = make_app()
    gate, started = gated(app)
    async with app.running(signals=False):
        inserted = await app.insert_many([Work(-1)] * 10)
        await until(lambda: len(started) == 2)
        await trio.sleep(0.3)
        assert len(started) == 2
        assert (await declare({"default": Queue()})).rate is None
        await until(lambda: len(started) == 10)
        gate.set()
        await finish_all(app, inserted)


async def test_a_shorter_rate_takes_effect_on_past_starts(make_app):
    for per in (86400, 0.1):
        app = make_app(queues={"default": Queue(rate=Rate(1, per=per))})
        gated(app)
        async with app.running(signals=False):
            assert (await finish(app, Work())).state == "completed"


@pytest.mark.parametrize(
    "queue", [Queue(ordered=True), Queue(key_limit=1), Queue(key_rate=Rate(1, per=3600))], ids=repr
)
async def test_a_blocked_key_holds_back_nothing_else(make_app, queue):
    app = make_app(queues={"default": queue}, poll_interval=600, shutdown_timeout=0)
    _, started = gated(app)
    async with app.running(signals=False):
        await app.insert_many([Work(-1)] * 20_000, key="m")
        await until(lambda: started)
        others = [Insert(Work(1), key=f"{letter}{n}") for letter in "az" for n in range(300)]
        await finish_all(app, await app.insert_many([*others, *[Work(2)] * 500]))
    assert (started.count(-1), len(started)) == (1, 1101)


async def test_a_new_key_is_found_among_thousands_of_blocked_ones(make_app):
    app = make_app(queues={"default": Queue(ordered=True)}, poll_interval=600)
    _, started = gated(app)
    async with app.running(signals=False):
        await app.insert_many(Insert(Work(0), key=n, delay=3600) for n in range(6000))
        await app.insert_many(Insert(Work(0), key=n) for n in range(6000))
        middle = await app.insert(Work(1), key="in the middle")
        await app.insert_many(Insert(Work(0), key=n) for n in range(200))
        await finish_all(app, [middle, await app.insert(Work(2), key="new")])
    assert sorted(started) == [1, 2]


async def test_a_waiting_job_keeps_its_place_and_an_ended_one_lets_go(make_app):
    app, ran = make_app(queues={"default": Queue(ordered=True)}, poll_interval=600), []

    @app.handler(Work)
    async def work(job):
        ran.append(job.args.n)
        if job.args.n in (1, 2):
            raise trioqueue.Snooze(3600)

    async with app.running(signals=False):
        first, second, third = await app.insert_many(map(Work, [1, 2, 3]), key="a")
        await reaches(app, first.id, "scheduled")
        await finish(app, Work(9), key="b")
        assert ran == [1, 9]
        await app.jobs.cancel(first.id)
        await reaches(app, second.id, "scheduled")
        await app.jobs.delete(second.id)
        await finish_all(app, [third])
    assert ran == [1, 9, 2, 3]


async def test_an_earlier_job_that_commits_late_never_runs_beside_a_later_one(make_app):
    app = make_app(queues={"default": Queue(ordered=True)})
    gate, started = gated(app)
    async with app.running(signals=False):
        async with app.transaction() as conn:
            earlier = await app.insert(Work(1), key="k", conn=conn)
            await app.insert(Work(-2), key="k", conn=None)
            await until(lambda: started)
        await finish(app, Work(3), key="other")
        await trio.sleep(0.3)
        assert started == [-2, 3]
        gate.set()
        await finish_all(app, [earlier])


async def test_priority_orders_the_keys_of_a_limited_queue(make_app):
    app = make_app(queues={"default": Queue(1, key_limit=1, global_limit=1)})
    _, started = gated(app)
    async with app.running(signals=False):
        jobs = [Insert(Work(n), key=n % 3 or None, priority=-n) for n in range(30)]
        await finish_all(app, await app.insert_many(jobs))
    assert started == list(reversed(range(30)))
