"""`app.jobs`, `app.queues`, events and pruning."""

import psycopg
import pytest
import trio

import trioqueue
from support.apps import Work, at_once, finish, finish_all, kind, private, reaches, sql, until


async def test_listing_filters_and_pages(app):
    mail = kind("mail", queue="mail")
    async with app.connect():
        ids = [job.id for job in await app.insert_many([Work()] * 5 + [mail()] * 2)]
        ids.append((await app.insert(Work(), delay=60, tags=["x"], key="k")).id)
        await app.jobs.cancel(ids[1])

        async def listed(**arguments):
            return [ids.index(job.id) for job in await app.jobs.list(**arguments)]

        assert await listed(limit=3) == [0, 1, 2]
        assert await listed(limit=3, after=ids[2]) == [3, 4, 5]
        assert await listed(limit=2, after=ids[2], newest_first=True) == [1, 0]
        assert await listed(kind="mail") == await listed(queue="mail") == [5, 6]
        assert await listed(state=["Cancelled", trioqueue.State.SCHEDULED]) == [1, 7]
        assert await listed(tag="x") == await listed(key="k") == [7]
        assert await listed(state=[]) == await listed(queue="' or true --") == []
        assert await app.jobs.count(state="available", kind="work") == 4
        with pytest.raises(trioqueue.InvalidJob, match="did you mean 'completed'"):
            await app.jobs.count(state="complete")


@pytest.mark.parametrize("method", ["get", "wait", "cancel", "retry", "delete"])
async def test_an_unknown_id_is_an_error(app, method):
    async with app.connect():
        with pytest.raises(trioqueue.JobNotFound, match="no job 99"):
            await getattr(app.jobs, method)(99)
        with pytest.raises(trioqueue.InvalidJob, match="id must be a whole number"):
            await getattr(app.jobs, method)("99")


@pytest.mark.parametrize(("shields", "state"), [(False, "cancelled"), (True, "completed")])
async def test_another_app_cancels_a_running_job_though_polling_is_slow(make_app, shields, state):
    app, started = make_app(poll_interval=600), trio.Event()

    @app.handler(Work)
    async def work(job):
        started.set()
        if not shields:
            await trio.sleep_forever()
        with trio.move_on_after(0.5, shield=True):
            await trio.sleep_forever()

    async with make_app().connect() as other, app.running(signals=False):
        id = (await other.insert(Work())).id
        await started.wait()
        await other.jobs.cancel(id)
        job = await other.jobs.wait(id, 30)
        assert (job.state, job.attempt) == (state, 1)
        assert (await other.jobs.cancel(id)).state == state


async def test_deleting_a_running_job_stops_it_and_spares_its_batch(app):
    proceed, started, cancelled = trio.Event(), [], trio.Event()

    @app.handler(Work)
    async def work(job):
        started.append(job.id)
        try:
            await proceed.wait()
        except trio.Cancelled:
            cancelled.set()
            raise

    async with app.running(signals=False):
        doomed, *others = await app.insert_many([Work()] * 20)
        await until(lambda: len(started) == 20)
        await app.jobs.delete(doomed.id)
        await cancelled.wait()
        proceed.set()
        await finish_all(app, others)
        assert await app.jobs.count() == await app.jobs.count(state="completed") == 19


async def test_retry_gives_a_discarded_job_another_attempt(app):
    @app.handler(Work)
    async def work(job):
        assert job.attempt > 1

    async with app.running(signals=False):
        job = await finish(app, Work(), max_attempts=1)
        await app.jobs.retry(job.id)
        job = await app.jobs.wait(job.id, 30)
    assert (job.state, job.attempt, len(job.errors)) == ("completed", 2, 1)


async def test_changes_by_filter(app):
    async with app.connect():
        await app.insert_many([Work()] * 2500, queue="a")
        await app.insert_many([Work()] * 3, queue="b")
        assert await app.jobs.cancel_many(queue="a") == 2500
        assert await app.jobs.cancel_many(queue="a") == 0
        assert await app.jobs.retry_many(state="cancelled") == 2500
        assert await app.jobs.delete_many(queue="a", state="available") == 2500
        assert await app.jobs.count() == 3


async def test_a_thousand_waiters_are_woken_over_two_connections(make_app, proxy):
    waiting, worker = make_app(proxy.url, poll_interval=600), make_app()
    results = []

    @worker.handler(Work)
    async def work(job):
        return job.args.n

    async def wait(id):
        results.append((await waiting.jobs.wait(id, 60)).result)

    async with waiting.connect(), trio.open_nursery() as nursery:
        for job in await waiting.insert_many(map(Work, range(1000))):
            nursery.start_soon(wait, job.id)
        await until(lambda: proxy.connections >= 2)
        await trio.sleep(0.5)  # past the looks that follow the start of a wait
        assert proxy.connections == 2
        async with worker.running(signals=False):
            await until(lambda: len(results) == 1000)
    assert sorted(results) == list(range(1000))


async def test_wait_gives_up_after_its_timeout(app):
    async with app.connect():
        id = (await app.insert(Work())).id
        with pytest.raises(TimeoutError, match=f"job {id} has not finished"):
            await app.jobs.wait(id, 0.05)
        await app.jobs.cancel(id)
        assert (await app.jobs.wait(id, 0)).state == "cancelled"


async def test_a_pause_outlasts_a_restart(make_app):
    app, other = make_app(poll_interval=600), kind("other", queue="other")
    for args in (Work, other):

        @app.handler(args)
        async def work(job): ...

    async with app.running(signals=False):
        await app.queues.pause("default")
    async with app.running(signals=False):
        id = (await app.insert(Work())).id
        await finish(app, other())
        assert (await app.queues.stats())["default"].paused
        assert (await app.jobs.get(id)).state == "available"
        await app.queues.resume("default")
        assert (await app.jobs.wait(id, 30)).state == "completed"


async def test_stats_count_by_state_and_show_what_nobody_handles(make_app, caplog):
    app, stranger = make_app(lease=0.5), kind("stranger")

    @app.handler(Work)
    async def work(job):
        assert job.args.n

    async with app.running(signals=False):
        waiting = await app.insert_many([stranger()] * 3)
        await app.insert(Work(), delay=60)
        await finish(app, Work(1))
        await finish(app, Work(0), max_attempts=1)
        stats = (await app.queues.stats())["default"]
        await until(lambda: "3 due jobs of kind stranger in queue default" in caplog.text)
        assert (await app.jobs.get(waiting[0].id)).attempt == 0
    assert (stats.available, stats.scheduled, stats.completed, stats.discarded) == (3, 1, 1, 1)
    assert (stats.unhandled, stats.estimated) == ({"stranger": 3}, False)
    assert stats.oldest_due_age > 0


async def test_stats_estimate_large_counts(app):
    async with app.connect():
        await app.insert_many([Work()] * 30_000)
        stats = (await app.queues.stats())["default"]
    assert stats.estimated
    assert stats.available == pytest.approx(30_000, rel=0.25)


async def test_events_follow_a_job(make_app):
    app = make_app(retry=at_once)

    @app.handler(Work)
    async def work(job):
        assert job.attempt > 1

    async with app.running(signals=False), app.events() as events:
        id = (await app.insert(Work())).id
        seen = [await anext(events) for _ in range(4)]
    assert [event.type for event in seen] == ["started", "failed", "started", "completed"]
    assert {event.job.id for event in seen} == {id}
    assert isinstance(seen[1].error, AssertionError)


async def test_a_stalled_reader_loses_old_events_and_holds_up_nothing(app):
    @app.handler(Work)
    async def work(job): ...

    async with app.events(buffer=10) as events, app.running(signals=False):
        await finish_all(app, await app.insert_many([Work()] * 100))
    assert (len([event async for event in events]), events.dropped) == (10, 190)


async def test_old_jobs_are_pruned_but_discarded_ones_stay(make_app, database_url, schema):
    app = make_app(keep_completed=0.2, keep_cancelled=0.2, max_attempts=1)

    @app.handler(Work)
    async def work(job):
        await job.step("one", int)
        assert job.args.n

    async with app.running(signals=False):
        discarded = (await app.insert(Work(0))).id
        await app.insert(Work(1))
        await app.jobs.cancel((await app.insert(Work(), delay=60)).id)
        await reaches(app, discarded, "discarded")

        async def only_that_is_left():
            return [job.id for job in await app.jobs.list()] == [discarded]

        await until(only_that_is_left)
    assert sql(database_url, f"select job_id from {schema}.step") == [(discarded,)]


async def test_waiting_for_a_connection_is_bounded_and_spares_the_engine(make_app):
    app, handled = make_app(pool_size=1, pool_timeout=0.1), trio.Event()

    @app.handler(Work)
    async def work(job):
        handled.set()

    async with app.running(signals=False), app.connection() as conn:
        assert isinstance(conn, psycopg.AsyncConnection)
        with pytest.raises(trioqueue.PoolTimeout, match="raise pool_size"):
            await app.jobs.count()
        await app.insert(Work(), conn=conn)
        await handled.wait()


async def test_a_cancelled_query_ends_on_the_server_and_its_transaction_rolls_back(
    app, database_url
):
    async with app.connect():
        with trio.move_on_after(0.1):
            async with app.transaction() as conn:
                await app.insert(Work(), conn=conn)
                await conn.execute("select pg_sleep(61)")
        assert await app.jobs.count() == 0
    active = "select from pg_stat_activity where query = 'select pg_sleep(61)' and state = 'active'"
    await until(lambda: not sql(database_url, active))


async def test_a_listing_is_the_same_whether_few_or_many_finished_jobs_match(app):
    async with app.connect():
        many = [job.id for job in await app.insert_many([Work()] * 3500, queue="many")]
        few = [job.id for job in await app.insert_many([Work()] * 30, queue="few")]
        await app.jobs.cancel_many(up_to=few[-11])
        for queue, ids in ("many", many), ("few", few), (None, many + few):
            oldest = await app.jobs.list(queue=queue, kind="work", after=ids[9], limit=15)
            newest = await app.jobs.list(queue=queue, after=ids[-3], limit=15, newest_first=True)
            assert [job.id for job in oldest] == ids[10:25]
            assert [job.id for job in newest] == ids[-4:-19:-1]
        assert await app.jobs.list(queue="many", kind="other") == []


async def test_activity_counts_attempts_by_queue_and_period(make_app):
    app = make_app(retry=lambda job: 0)

    @app.handler(Work)
    async def work(job):
        if job.attempt <= job.args.n:
            raise ValueError

    async with app.connect():
        inserted = await app.insert_many([Work(0), Work(2)])
        await trio.sleep(0.2)
        async with app.running(signals=False):
            await app.jobs.wait(inserted[-1].id, 30)

        async def counted():
            periods = await app.queues.activity(60, "default")
            return sum(period.completed for period in periods) == 2 and periods

        periods = await until(counted)
        assert [period.seconds for period in periods] == [5] * 12
        assert sum(period.failed for period in periods) == 2
        assert max(period.longest_wait for period in periods) >= 0.2
        assert not any(period.completed for period in await app.queues.activity(60, "other"))


async def test_a_jobs_events_stay_in_order_when_it_is_retried_at_once(make_app):
    app, seen = make_app(retry=at_once, max_attempts=20), {}

    @app.handler(Work)
    async def work(job):
        raise ValueError

    async with app.running(signals=False), app.events() as events:
        await app.insert_many([Work()] * 10)
        for _ in range(10 * 40):
            event = await anext(events)
            seen.setdefault(event.job.id, []).append(event.type)
    assert list(seen.values()) == [["started", "failed"] * 19 + ["started", "discarded"]] * 10


async def test_a_job_that_is_inserted_just_after_a_pause_is_not_claimed(make_app):
    app, ran = make_app(poll_interval=0.0001), []

    @app.handler(Work)
    async def work(job):
        ran.append(job.id)

    async with app.running(signals=False):
        for _ in range(300):
            async with app.transaction() as conn:
                await conn.execute(
                    f"select {private(app.settings.schema, 'set_paused')}('default', true)"
                )
                job = await app.insert(Work(), conn=conn)
            await app.jobs.cancel(job.id)
            await app.queues.resume("default")
    assert ran == []


@pytest.mark.parametrize("change", ["cancel_many", "retry_many", "delete_many"])
async def test_a_filter_that_is_none_changes_nothing(app, change):
    async with app.connect():
        await app.insert(Work(), delay=600)
        for name in "state", "queue", "kind", "key", "tag", "up_to":
            with pytest.raises(trioqueue.InvalidJob, match=f"{name} is None"):
                await getattr(app.jobs, change)(**{name: None})
        assert await app.jobs.count(state="scheduled") == 1
