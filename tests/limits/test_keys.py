"""Keys at real sizes: those that cannot run cost nothing, and quick jobs keep their order."""

import psycopg
import pytest
import trio

import trioqueue
from support.apps import (
    Work,
    at_once,
    finish,
    finish_all,
    kind,
    private,
    reaches,
    rows_read,
    sql,
    until,
)
from trioqueue import Insert, Queue, Rate


async def test_a_healthy_key_reads_nothing_of_the_keys_that_are_held_up(
    make_app, database_url, schema
):
    url = f"{database_url}&application_name={schema}"
    app, ran = make_app(url, queues={"default": Queue(ordered=True)}), []
    app.handler(Work)(lambda job: ran.append(job.args.n))
    async with app.running(signals=False):
        await app.insert_many((Insert(Work(-1), key=n) for n in range(4500)), delay=3600)
        await app.insert_many(Insert(Work(-1), key=n) for n in range(4500))
        await until(lambda: not sql(database_url, f"select from {schema}.key_change"))
    before = await rows_read(database_url, schema)
    async with app.running(signals=False):
        for n in range(20):
            await finish(app, Work(n), key="0 healthy")
    assert ran == list(range(20))
    # A slow run may include one look for unhandled kinds, which reads the 4,500 due jobs twice.
    assert await rows_read(database_url, schema) - before < 3 * 4500


async def test_priority_and_age_hold_behind_a_hot_key(make_app):
    app, ran = make_app(queues={"default": Queue(3, key_limit=2)}, shutdown_timeout=0), []

    @app.handler(Work)
    async def work(job):
        if job.key == "hot":
            await trio.sleep_forever()
        ran.append(job.args.n)

    async with app.running(signals=False):
        await app.insert_many([Work()] * 1000, key="hot")
        # The alphabet is the reverse of the right order.
        jobs = [Insert(Work(n), key=999 - n, priority=9 * (n >= 200)) for n in range(400)]
        await finish_all(app, await app.insert_many(jobs[200:] + jobs[:200]))
    assert ran == list(range(400))


async def test_an_insert_that_commits_after_its_keys_last_job_has_ended_is_started(make_app):
    app, gate = make_app(queues={"default": Queue(ordered=True)}, poll_interval=600), trio.Event()

    @app.handler(Work)
    async def work(job):
        await gate.wait()

    async with app.running(signals=False):
        last = await app.insert(Work(), key="k")
        await reaches(app, last.id, "running")
        async with app.transaction() as conn:
            late = await app.insert(Work(), key="k", conn=conn)
            gate.set()
            await finish_all(app, [last])
        await finish_all(app, [late])


async def test_keys_that_were_inserted_before_the_queue_heeded_them_are_found(
    make_app, database_url, schema
):
    app, ran = make_app(queues={"default": Queue(ordered=True)}), []
    app.handler(Work)(lambda job: ran.append((job.key, job.args.n)))
    async with make_app(keep_completed=0.1).running(signals=False) as producer:
        jobs = await producer.insert_many(Insert(Work(n), key=n % 30) for n in range(90))
        # Nothing is kept for a queue that ignores keys.
        notes = f"select from {schema}.key_change"
        await until(lambda: not sql(database_url, notes))
    async with app.running(signals=False):
        await finish_all(app, jobs)
    assert sorted(ran, key=lambda run: run[0]) == sorted((str(n % 30), n) for n in range(90))


async def test_a_job_that_was_made_due_by_hand_is_found(make_app, database_url, schema):
    app = make_app(queues={"default": Queue(key_limit=1)}, poll_interval=0.1)
    app.handler(Work)(lambda job: None)
    async with app.running(signals=False):
        job = await app.insert(Work(), key="k", delay=3600)
        await finish(app, Work(), key="other")
        sql(database_url, f"update {schema}.job set state = 'available', run_at = now()")
        await finish_all(app, [job])


async def test_a_key_that_has_used_its_rate_is_woken_when_that_allows(make_app):
    app = make_app(queues={"default": Queue(key_rate=Rate(1, per=0.1))}, poll_interval=600)
    app.handler(Work)(lambda job: None)
    async with app.running(signals=False):
        await finish_all(app, await app.insert_many([Work()] * 4, key="k"))


@pytest.mark.parametrize("ending", ["fail", "snooze", "cancel", "linger"])
async def test_a_quick_job_starts_only_once_the_one_before_is_stored(
    make_app, database_url, schema, ending
):
    app, ran, odd = make_app(queues={"default": Queue(ordered=True)}), [], []
    Quick = kind(retry=at_once)
    errors = {
        "fail": ValueError(),
        "snooze": trioqueue.Snooze(0),
        "cancel": trioqueue.CancelJob("no"),
    }

    def running():
        query = f"select id from {schema}.job where state = 'running' order by id"
        return [id for (id,) in conn.execute(query)]

    @app.handler(Quick)
    async def work(job):
        ran.append(job.args.n)
        ids = running()
        assert ids[0] == job.id
        if len(ids) > 3 and not odd:
            odd.append(job.args.n)
            if ending in errors:
                raise errors[ending]
            await until(lambda: running() == [job.id])

    with psycopg.connect(database_url, autocommit=True) as conn:
        async with app.running(signals=False):
            jobs = await finish_all(app, await app.insert_many(map(Quick, range(150)), key="k"))
    assert odd, "no job was prefetched"
    assert ran == sorted([*range(150), *(odd if ending in ("fail", "snooze") else [])])
    assert [job.attempt for job in jobs].count(1) == 150 - (ending == "fail")


async def test_prefetched_followers_go_back_at_a_shutdown(make_app):
    app, ran = make_app(queues={"default": Queue(ordered=True)}), []

    @app.handler(Work)
    async def work(job):
        ran.append(job.args.n)

    async with app.running(signals=False):
        await app.insert_many(map(Work, range(20_000)), key="k")
        await until(lambda: len(ran) > 200)
    async with app.connect():
        assert await app.jobs.list(state="running") == []
        assert (await app.queues.stats())["default"].completed == len(ran)
    assert ran == list(range(len(ran)))


async def test_an_ordered_key_passes_between_the_processes_that_handle_its_kinds(make_app):
    First, Second = kind("first"), kind("second")
    one, other = (make_app(queues={"default": Queue(ordered=True)}) for _ in range(2))
    one.handler(First)(lambda job: None)
    other.handler(Second)(lambda job: None)
    # These lie at both ends of the queue, where a look for keys that went unnoted would find it.
    unhandled = [Insert(Work(), key="unhandled")] * 20
    async with one.running(signals=False):
        jobs = [*unhandled, Insert(First(), key="k"), Insert(Second(), key="k"), *unhandled]
        first, second = (await one.insert_many(jobs))[20:22]
        await finish_all(one, [first])
    async with other.running(signals=False):
        await finish_all(other, [second])


@pytest.mark.parametrize(
    "limits", [{"key_limit": 2}, {"key_rate": Rate(100)}, {"fair": True}], ids=str
)
async def test_jobs_that_a_transaction_holds_keep_no_other_waiting(make_app, limits):
    app = make_app(queues={"default": Queue(1, **limits)})
    app.handler(Work)(lambda job: None)
    async with app.connect():
        await app.insert_many([Work()] * 50, key="a", tags=["held"])
        free = await app.insert_many([Insert(Work(), key=key) for key in "ab"])
        async with app.transaction() as conn, trio.open_nursery() as nursery:
            await app.jobs.cancel_many(tag="held", conn=conn)

            async def work():
                async with app.running(signals=False):
                    await finish_all(app, free)

            nursery.start_soon(work)


async def test_a_claim_that_read_the_limits_just_before_they_changed_misses_its_turn(
    make_app, database_url, schema
):
    async with make_app(queues={"default": Queue(ordered=True)}).running(signals=False):
        pass
    allowed = f"""
        select ({private(schema, "read_limits")}(
            jsonb_populate_record(queue, %s),
            jsonb_populate_record(null::{private(schema, "claim_request")}, '{{"wanted": 1}}'), 1
        )).allowed from {schema}.queue
    """
    assert sql(database_url, allowed, ["{}"]) == [(1,)]
    assert sql(database_url, allowed, ['{"ordered": false, "key_limit": 2}']) == [(None,)]
