import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

import attrs
import psycopg
import pytest
import trio

import trioqueue
from support.apps import Work, at_once, finish, finish_all, kind, reaches, sql, until
from trioqueue import Insert, Unique

Once = kind("once", unique=Unique())


@trioqueue.job("sync", unique=Unique(fields=["table", "price", "at", "members"]))
@attrs.frozen
class Sync:
    table: dict[str, Any]
    price: Decimal = Decimal(0)
    at: datetime | None = None
    members: frozenset[str] = frozenset()
    note: str = ""


async def test_equal_args_are_one_job_however_they_are_spelt(app):
    noon = datetime(2030, 1, 1, 12, tzinfo=UTC)
    elsewhere = noon.astimezone(timezone(timedelta(hours=2)))
    first = Sync({"a": 1, "b": {"c": 2.0, "d": 3}}, Decimal("1.5"), noon, frozenset("abc"))
    same = Sync({"b": {"d": 3, "c": 2}, "a": 1}, Decimal("1.50"), elsewhere, frozenset("cba"), "!")
    async with app.connect():
        batch = await app.insert_many([first, Work(), same, attrs.evolve(first, table={}), Work()])
        again = await app.insert(same)
        assert await app.jobs.count() == 4
    assert [job.duplicate for job in [*batch, again]] == [False, False, True, False, False, True]
    assert batch[0].id == batch[2].id == again.id
    assert batch[0].id < batch[1].id < batch[3].id < batch[4].id


async def test_concurrent_batches_in_any_order_agree_and_do_not_deadlock(app):
    answers = []

    async def produce(seed):
        ns = random.Random(seed).sample(range(6000), 6000)
        async with app.transaction() as conn:
            answers.extend(zip(ns, await app.insert_many(map(Once, ns), conn=conn), strict=True))

    async with app.connect():
        async with trio.open_nursery() as nursery:
            for seed in range(4):
                nursery.start_soon(produce, seed)
        assert await app.jobs.count() == 6000
    assert len({(n, job.id) for n, job in answers}) == 6000
    assert sum(not job.duplicate for _, job in answers) == 6000


async def test_a_twin_that_rolls_back_swallows_nothing(app):
    async def insert_second():
        answers.append(await app.insert(Once(), conn=None))

    answers = []
    async with app.connect():
        async with trio.open_nursery() as nursery, app.transaction() as conn:
            await app.insert(Once(), conn=conn)
            nursery.start_soon(insert_second)
            await trio.sleep(0.1)
            raise psycopg.Rollback
        assert (answers[0].duplicate, await app.jobs.count()) == (False, 1)


@pytest.mark.parametrize("unique", [Unique(), Unique(running=True), Unique(period=10**9)], ids=repr)
async def test_a_twin_does_not_start_before_the_duplicates_transaction_ends(make_app, unique):
    app, args, ran = make_app(poll_interval=600), kind("once", unique=unique), []
    for handled in (args, Work):

        @app.handler(handled)
        async def work(job):
            ran.append(job.kind)

    async with app.running(signals=False):
        await app.queues.pause("default")
        twin = await app.insert(args())
        async with app.transaction() as conn:
            assert (await app.insert(args(), conn=conn)).duplicate
            await app.queues.resume("default")
            await finish(app, Work(), conn=None)
            assert ran == ["work"]
        await finish_all(app, [twin])


async def test_no_insert_is_swallowed_by_a_twin_that_has_read_older_data(app, database_url, schema):
    seen = []

    @app.handler(Once)
    async def work(job):
        async with app.connection() as conn:
            seen.append((await (await conn.execute(f"table {schema}.version")).fetchone())[0])

    async with app.running(signals=False):
        sql(database_url, f"create table {schema}.version as select 0 as n")
        for version in range(1, 150):
            async with app.transaction() as conn:
                await conn.execute(f"update {schema}.version set n = {version}")
                inserted = await app.insert(Once(), conn=conn)
            if version % 3 == 0:
                await finish_all(app, [inserted])
                assert max(seen) == version


@pytest.mark.parametrize("running", [False, True])
async def test_a_started_job_counts_only_with_running(app, running):
    args = kind(unique=Unique(running=running), retry=lambda job: 3600)
    started, proceed = trio.Event(), trio.Event()

    @app.handler(args)
    async def work(job):
        started.set()
        await proceed.wait()
        assert job.attempt > 1

    async with app.running(signals=False):
        first = await app.insert(args())
        await started.wait()
        assert (await app.insert(args(), delay=3600)).duplicate is running
        proceed.set()
        await reaches(app, first.id, "retryable")
        assert ((await app.insert(args(), delay=3600)).id == first.id) is running
        await app.jobs.retry(first.id)
        await finish_all(app, [first])
        assert (await app.insert(args(), delay=3600)).duplicate is not running


@pytest.mark.parametrize("fate", ["fails", "crashes"])
async def test_a_job_comes_back_beside_its_newer_twin(make_app, database_url, schema, fate):
    app = make_app(retry=at_once, lease=0.5, queues={"default": trioqueue.Queue(10)})
    started, proceed = [], trio.Event()

    @app.handler(Once)
    async def work(job):
        started.append(job.id)
        await proceed.wait()
        assert fate == "crashes" or job.attempt > 1

    async with app.running(signals=False):
        inserted = await app.insert_many(map(Once, range(10)))
        await until(lambda: len(started) == 10)
        inserted.append(await app.insert(Once(3)))
        if fate == "crashes":
            sql(database_url, f"update {schema}.worker set lost = true")
            await until(lambda: len(started) >= 20)
        proceed.set()
        jobs = await finish_all(app, inserted)
    assert len({job.id for job in jobs if job.state == "completed"}) == 11


async def test_a_period_allows_one_job_in_each_window_finished_or_not(app):
    hourly = kind(unique=Unique(period=timedelta(hours=1)))
    ten = datetime.now(UTC).replace(hour=10, minute=0) + timedelta(days=1)
    async with app.connect():
        first, second, third = await app.insert_many(
            Insert(hourly(), run_at=ten + timedelta(minutes=minutes)) for minutes in (5, 55, 65)
        )
        assert (second.id, second.duplicate, third.duplicate) == (first.id, True, False)
        await app.jobs.cancel(first.id)
        assert (await app.insert(hourly(), run_at=ten)).id == first.id
        assert not (await app.insert(hourly(1), run_at=ten)).duplicate
        await app.jobs.delete(first.id)
        assert not (await app.insert(hourly(), run_at=ten)).duplicate


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: kind(unique=Unique(fields=["m"])), "unknown unique field 'm'"),
        (lambda: Unique(fields="n"), "must be a list"),
        (lambda: Unique(period=0), "period"),
        (lambda: kind(unique=True), r"trioqueue\.Unique\(\)"),
    ],
)
def test_a_bad_declaration_is_named(declare, message):
    with pytest.raises(trioqueue.ConfigurationError, match=message):
        declare()


async def test_racing_duplicates_do_not_fail_where_the_default_isolation_is_serializable(
    make_app, database_url
):
    app = make_app(f"{database_url}&options=-c%20default_transaction_isolation%3Dserializable")
    Once = kind(unique=trioqueue.Unique())
    async with app.connect():
        async with trio.open_nursery() as nursery:
            for n in range(200):
                nursery.start_soon(app.insert, Once(n // 10))
        assert await app.jobs.count() == 20


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("unique", [Unique(), Unique(running=True), Unique(period=10**9)])
async def test_duplicates_that_overlap_without_a_gap_do_not_starve_their_twin(
    make_app, database_url, unique, ordered
):
    app, busy = make_app(queues={"default": trioqueue.Queue(ordered=ordered)}), kind(unique=unique)
    ran = []
    app.handler(busy)(lambda job: ran.append(job.id))
    with psycopg.connect(database_url) as one, psycopg.connect(database_url) as other:
        async with app.connect():
            twin = await app.insert(busy(), key="k")
        holders = [one, other]
        assert app.sync.insert(busy(), conn=one).duplicate

        def hand_over():
            """Each transaction ends only once the next holds the twin, or is turned away."""
            holders.reverse()
            if not app.sync.insert(busy(), conn=holders[0]).duplicate:
                holders[0].commit()
            holders[1].commit()
            return twin.id in ran

        async with app.running(signals=False):
            await until(hand_over)


@pytest.mark.parametrize("waiting", [0, 300])
async def test_a_twin_that_a_transaction_holds_keeps_no_other_key_waiting(make_app, waiting):
    app = make_app(queues={"default": trioqueue.Queue(1, ordered=True)})
    app.handler(Once)(lambda job: None)
    async with app.connect():
        twin, *_ = await app.insert_many([Once(n) for n in range(1 + waiting)], key="a")
        other = await app.insert(Once(-1), key="b")
        async with app.transaction() as conn:
            assert (await app.insert(Once(0), conn=conn)).duplicate
            async with app.running(signals=False):
                assert (await app.jobs.wait(other.id, 30)).state == "completed"
                assert (await app.jobs.get(twin.id)).state == "available"
