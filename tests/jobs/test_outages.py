"""A database, or a way to it, that fails."""

import httpx
import pytest
import trio

import trioqueue
from support.apps import Work, finish, finish_all, sql, until


def counting(app):
    ran = []

    @app.handler(Work)
    async def work(job):
        ran.append(job.args.n)

    return ran


async def test_a_result_waits_out_an_outage_and_the_job_runs_once(make_app, proxy):
    app, ran = make_app(proxy.url, lease=1), []

    @app.handler(Work)
    async def work(job):
        ran.append(job.id)
        proxy.refuse()
        proxy.cut()
        return "kept"

    async with make_app().connect() as direct, app.running(signals=False):
        id = (await direct.insert(Work())).id
        await until(lambda: ran)
        await trio.sleep(3)
        proxy.restore()
        assert (await direct.jobs.wait(id, 30)).result == "kept"
    assert ran == [id]


@pytest.mark.parametrize("statement", [b"claim_jobs", b"save_outcomes"])
async def test_a_lost_reply_neither_strands_nor_repeats_a_job(make_app, proxy, statement):
    app = make_app(proxy.url)
    ran = counting(app)
    async with make_app().connect() as direct:
        inserted = await direct.insert_many(map(Work, range(50)))
        dropped = proxy.drop_reply(statement)
        async with app.running(signals=False):
            jobs = await finish_all(direct, inserted)
    assert dropped.is_set()
    assert sorted(ran) == list(range(50))
    assert {(job.state, job.attempt, job.crashes) for job in jobs} == {("completed", 1, 0)}


async def test_workers_outlast_a_stopped_server_and_rescue_nothing(private_postgres, caplog):
    url, proceed, started = private_postgres.url, trio.Event(), []
    apps = [
        trioqueue.App(url, lease=2, health=True, listen_addr="127.0.0.1:0", queues=queues)
        for queues in [{"default": trioqueue.Queue(5)}] * 2
    ]
    for app in apps:

        @app.handler(Work)
        async def work(job):
            started.append(job.id)
            await proceed.wait()

    async def status(path):
        async with httpx.AsyncClient(trust_env=False) as client:
            return (await client.get("http://{}:{}".format(*app.http_address) + path)).status_code

    async def reports(code):
        return await status("/readyz") == code

    async with apps[0].running(signals=False), app.running(signals=False):
        inserted = await app.insert_many([Work()] * 30)
        await until(lambda: len(started) == 10)
        await trio.to_thread.run_sync(private_postgres.stop)
        await until(lambda: reports(503))
        await trio.sleep(5)  # well past the lease
        assert await status("/healthz") == 200
        await trio.to_thread.run_sync(private_postgres.start)
        await until(lambda: reports(200))
        await trio.sleep(2.5)  # long enough to earn the right to rescue
        proceed.set()
        jobs = await finish_all(app, inserted)
    assert (len(started), {job.crashes for job in jobs}) == (30, {0})
    assert 1 <= len([record for record in caplog.records if record.name == "trioqueue"]) <= 4


async def test_sessions_that_turn_read_only_are_dropped(private_postgres):
    url = private_postgres.url
    app = trioqueue.App(url)
    ran = counting(app)
    async with app.running(signals=False):
        await finish(app, Work(1))
        sql(url, "alter system set default_transaction_read_only = on")
        sql(url, "alter role all set default_transaction_read_only = off")
        sql(url, "select pg_reload_conf()")
        async with app.connection() as conn:

            async def is_read_only():
                cursor = await conn.execute("show transaction_read_only")
                return await cursor.fetchone() == ("on",)

            await until(is_read_only)
        async with trioqueue.App(url).connect() as other:
            await finish(other, Work(2))
        await finish(app, Work(3))
    assert ran == [1, 2, 3]


@pytest.mark.parametrize("fault", ["killed", "frozen"])
async def test_a_broken_listener_is_replaced_and_the_gap_is_fetched(make_app, proxy, fault):
    app = make_app(listen_url=proxy.url, poll_interval=600)
    ran = counting(app)
    async with make_app().connect() as direct, app.running(signals=False):
        await finish(direct, Work(1))
        await until(lambda: proxy.connections == 1)
        await trio.sleep(0.5)  # past the looks that follow a wake-up
        if fault == "killed":
            proxy.refuse()
            proxy.cut()
        else:
            proxy.freeze()
        id = (await direct.insert(Work(2))).id
        if fault == "frozen":
            await until(lambda: proxy.connections > 1)
        assert ran == [1]
        proxy.restore()
        proxy.thaw()
        await direct.jobs.wait(id, 30)
        await finish(direct, Work(3))


async def test_an_unreachable_database_is_a_prompt_error_without_the_password(proxy):
    proxy.refuse()
    app = trioqueue.App(proxy.url.replace("@", ":hunter2@"))
    with pytest.raises(trioqueue.DatabaseUnavailable, match="cannot connect") as error:
        await app.serve(signals=False)
    assert "hunter2" not in f"{error.value!r} {app.settings!r}"
