"""Which jobs a process takes, how many, and in what order."""

import threading
import time

import pytest
import trio

import trioqueue
from support.apps import Work, finish, finish_all, kind, rows_read, sql, until


def recording(app, *kinds):
    ran = []
    for args in kinds or [Work]:

        @app.handler(args)
        async def work(job):
            ran.append(job.args.n)

    return ran


async def running_count(app, wanted):
    async def check():
        return await app.jobs.count(state="running") == wanted

    await until(check)


async def test_jobs_run_by_priority_and_then_in_order(make_app):
    app = make_app(queues={"default": trioqueue.Queue(1)})
    ran = recording(app)
    async with app.connect():
        inserted = await app.insert_many(
            trioqueue.Insert(Work(n), priority=n % 3 - 1) for n in range(3000)
        )
        async with app.running(signals=False):
            await finish_all(app, inserted[-3:])
    assert ran == sorted(range(3000), key=lambda n: n % 3)


async def test_a_late_commit_and_a_better_priority_overtake_a_backlog(make_app):
    app = make_app(queues={"default": trioqueue.Queue(2)}, poll_interval=600)

    @app.handler(Work)
    async def work(job):
        await trio.sleep(0.01)

    async with app.running(signals=False):
        async with app.transaction() as conn:
            late = await app.insert(Work(), conn=conn)
            backlog = await app.insert_many([Work()] * 20_000, conn=None)
            await app.jobs.wait(backlog[10].id, 30)
        urgent = await app.insert(Work(), priority=-1)
        await finish_all(app, [late, urgent])
        assert await app.jobs.count(state="available") > 10_000


async def test_slow_jobs_are_not_claimed_ahead(make_app):
    app, proceed = make_app(queues={"default": trioqueue.Queue(5)}), trio.Event()

    @app.handler(Work)
    async def work(job):
        await proceed.wait()

    async with app.running(signals=False):
        inserted = await app.insert_many([Work()] * 50)
        await running_count(app, 5)
        await trio.sleep(0.3)
        assert await app.jobs.count(state="running") == 5
        proceed.set()
        await finish_all(app, inserted)


@pytest.mark.parametrize("blocks_the_loop", [False, True])
async def test_jobs_claimed_ahead_go_back_when_the_pace_drops(
    make_app, database_url, schema, blocks_the_loop
):
    app, counts = make_app(queues={"default": trioqueue.Queue(1)}), []

    def count_running():
        return sql(database_url, f"select count(*) from {schema}.jobs where state = 'running'")[0][
            0
        ]

    def watch_until_alone():
        # Results that a blocked loop has not saved are still running too.
        query = f"select count(*) from {schema}.job where state = 'running' and id > 3001"
        deadline = time.monotonic() + 30
        while not counts or (counts[-1] and time.monotonic() < deadline):
            counts.append(sql(database_url, query)[0][0])

    @app.handler(Work)
    async def work(job):
        if job.args.n == 3000 and blocks_the_loop:
            watch_until_alone()
        elif job.args.n == 3000:
            await trio.to_thread.run_sync(watch_until_alone)

    async with app.running(signals=False):
        inserted = await app.insert_many(map(Work, range(6000)))
        [last] = await finish_all(app, inserted[-1:])
        await until(lambda: not count_running())
    assert counts[0] > 0
    assert counts[-1] == 0
    assert (last.attempt, last.interruptions) == (1, 0)


async def test_shutting_down_in_the_middle_of_a_stream_leaves_nothing_running(app):
    ran = recording(app)

    async def produce():
        for start in range(0, 10**9, 50):
            await app.insert_many(map(Work, range(start, start + 50)))

    async with app.connect(), trio.open_nursery() as nursery:
        nursery.start_soon(produce)
        for round in range(15):
            enough = len(ran) + round % 2
            async with app.running(signals=False):
                # Odd rounds stop once work is flowing; even ones may stop in the first fetch.
                await until(lambda: len(ran) >= enough)  # noqa: B023
                await trio.sleep(round / 500)
            assert await app.jobs.count(state="running") == 0
        nursery.cancel_scope.cancel()
    async with app.connect():
        assert len(ran) == len(set(ran)) == await app.jobs.count(state="completed") > 0


async def test_stale_statistics_change_neither_the_claim_nor_its_plan(
    make_app, database_url, schema
):
    app = make_app(queues={"default": trioqueue.Queue(7)})
    proceed, started = trio.Event(), trio.Event()

    @app.handler(Work)
    async def work(job):
        started.set()
        await proceed.wait()

    async with app.connect():
        await app.insert(Work())
        sql(database_url, f"alter table {schema}.job set (autovacuum_enabled = off)")
        sql(database_url, f"analyze {schema}.job")
        inserted = await app.insert_many([Work()] * 100_000)
        async with app.running(signals=False):
            await started.wait()
            first = [await app.jobs.get(id) for id in range(1, 11)]
            assert [job.state for job in first] == ["running"] * 7 + ["available"] * 3
            proceed.set()
            await finish_all(app, inserted[10_000:10_001])
    scanned = f"select seq_tup_read from pg_stat_user_tables where relid = '{schema}.job'::regclass"
    await until(
        lambda: sql(database_url, scanned.replace("seq_tup_read", "n_tup_del"))[0][0] > 9000
    )
    assert sql(database_url, scanned)[0][0] < 100_000


async def test_only_narrows_the_queues(make_app):
    mail = kind("mail", queue="mail")
    app = make_app(only=["mail", "extra"], queues={"extra": trioqueue.Queue()})
    ran = recording(app, Work, mail)
    async with app.running(signals=False):
        await app.insert(Work(1))
        await finish(app, mail(2))
        await finish(app, Work(3), queue="extra")
    assert ran == [2, 3]

    app.configure(only=["mial"])
    with pytest.raises(trioqueue.ConfigurationError, match="did you mean 'mail'"):
        await app.serve(signals=False)


async def test_def_handlers_claim_no_more_than_there_are_threads(make_app):
    app = make_app(threads=10)
    elsewhere, quick = kind("elsewhere", queue="elsewhere"), kind("quick")
    proceed, started = threading.Event(), []
    recording(app, quick)
    for args in (Work, elsewhere):

        @app.handler(args)
        def work(job):
            started.append(job.id)
            assert proceed.wait(30)

    async with app.running(signals=False):
        inserted = await app.insert_many([Work(), elsewhere()] * 500)
        await until(lambda: len(started) == 10)
        # It stands behind them all, and needs no thread.
        await finish(app, quick())
        assert await app.jobs.count(state="running") == len(started) == 10
        proceed.set()
        await finish_all(app, inserted)
    assert len(started) == len(set(started)) == 1000


async def test_def_and_async_kinds_keep_one_order_and_one_concurrency(make_app):
    app, blocking = make_app(queues={"default": trioqueue.Queue(1)}), kind("blocking")
    ran = recording(app)

    @app.handler(blocking)
    def work(job):
        ran.append(job.args.n)

    async with app.running(signals=False):
        jobs = [(blocking if n % 3 else Work)(n) for n in range(60)]
        await finish_all(app, await app.insert_many(jobs))
    assert ran == list(range(60))


async def test_the_engine_works_where_the_default_isolation_is_serializable(make_app, database_url):
    app = make_app(f"{database_url}&options=-cdefault_transaction_isolation%3Dserializable")
    ran = recording(app)
    async with app.running(signals=False):
        await finish_all(app, await app.insert_many(map(Work, range(300))))
    assert sorted(ran) == list(range(300))


async def test_pick_up_and_stats_read_little_of_a_large_history(make_app, database_url, schema):
    app = make_app(f"{database_url}&application_name={schema}")
    app.handler(Work)(lambda job: None)
    async with app.connect():
        await app.insert_many([Work()] * 100_000)
        await app.jobs.cancel_many(all=True)
        await app.insert_many([Work()] * 100_000, delay=3600)
    before = await rows_read(database_url, schema)
    async with app.running(signals=False):
        assert (await finish(app, Work())).state == "completed"
        assert (await app.queues.stats())["default"].estimated
    assert 0 < await rows_read(database_url, schema) - before < 100_000


async def test_an_urgent_job_is_found_among_many_that_fall_due_at_once(make_app, database_url):
    app, ran = make_app(queues={"default": trioqueue.Queue(1)}), []
    scheduled = f"select count(*) from {app.settings.schema}.job where state = 'scheduled'"

    @app.handler(Work)
    async def work(job):
        ran.append(job.args.n)
        await until(lambda: sql(database_url, scheduled) == [(0,)])
        await trio.sleep(1)  # the time that a priority has to take effect

    async with app.connect():
        await app.insert_many([Work(0)] * 16_000, delay=0.001)
        urgent = await app.insert(Work(1), delay=0.001, priority=-1)
        async with app.running(signals=False):
            await app.jobs.wait(urgent.id, 30)
    assert ran[:2] == [0, 1]
