"""Errors that waiting does not mend, and connections that the server closes as idle."""

import logging

import httpx
import pytest
import trio

import trioqueue
from support.apps import Work, finish, private, sql, until


async def readiness(app):
    async with httpx.AsyncClient(trust_env=False) as client:
        return (await client.get("http://{}:{}/readyz".format(*app.http_address))).status_code


async def problems(app):
    return {each.check: each.detail for each in await app.diagnose() if not each.ok}


@pytest.mark.parametrize("function", ["claim_jobs", "save_outcomes", "renew"])
async def test_a_missing_function_shows_in_readiness_the_doctor_and_the_log(
    function, make_app, database_url, schema, caplog
):
    app, runs = make_app(health=True, listen_addr="127.0.0.1:0"), []
    app.handler(Work)(lambda job: runs.append(job.id))

    async def is_reported():
        return await readiness(app) == 503 and "workers" in await problems(app)

    async def is_mended():
        return await readiness(app) == 200 and "workers" not in await problems(app)

    async with app.running(signals=False):
        assert await readiness(app) == 200
        sql(database_url, f"alter function {private(schema, function)} rename to other")
        job = await app.insert(Work())
        await until(is_reported)
        found = await problems(app)
        assert function in found["schema"]
        assert function in found["workers"]
        [error] = [record for record in caplog.records if record.levelno >= logging.WARNING]
        assert error.levelno == logging.ERROR
        assert function in error.getMessage()

        await app.migrate()
        assert (await app.jobs.wait(job.id, 30)).state == "completed"
        await until(is_mended)
    assert runs == [job.id]


async def test_the_doctor_hears_of_a_fault_that_only_a_worker_meets(app, database_url, schema):
    app.handler(Work)(lambda job: None)

    async def reported():
        return (await problems(app)).get("workers")

    async with app.running(signals=False):
        sql(database_url, f"alter table {schema}.queue rename column paused to halted")
        assert "paused" in await until(reported)


async def test_a_refusal_at_the_start_is_a_schema_error(app, database_url, schema):
    await app.migrate()
    sql(database_url, f"alter table {schema}.worker rename column lease to term")
    with pytest.raises(trioqueue.SchemaError, match=r"refuses a statement.*lease"):
        await app.serve(signals=False)


@pytest.fixture
def closed_as_idle(monkeypatch, database_url):
    """Has the server close the pool's connection just after the pool has found it alive."""
    monkeypatch.setattr("trioqueue.store.connection.pool.is_alive", lambda session: True)

    async def close(app):
        async with app.connection() as conn:
            await conn.execute("set idle_session_timeout = '1ms'")
            pid = conn.info.backend_pid
        is_open = "select 1 from pg_stat_activity where pid = %s"
        await until(lambda: not sql(database_url, is_open, [pid]))

    return close


@pytest.mark.parametrize("over_tcp", [True, False])
async def test_a_call_takes_another_connection_if_its_own_was_closed_as_idle(
    over_tcp, make_app, database_url, proxy, closed_as_idle
):
    app = make_app(proxy.url if over_tcp else database_url)
    async with app.connect():
        await closed_as_idle(app)
        job = await app.insert(Work())
        await closed_as_idle(app)
        assert (await app.jobs.get(job.id)).state == "available"
        await closed_as_idle(app)
        async with app.transaction() as conn:
            await app.insert(Work(), conn=conn)
        assert await app.jobs.count() == 2


async def test_no_call_fails_as_it_crosses_with_the_idle_timeout(make_app, database_url):
    app = make_app(
        f"{database_url}&options=-cidle_session_timeout%3D300ms", listen_url=database_url
    )
    app.handler(Work)(lambda job: None)
    async with app.running(signals=False):
        for step in range(-5, 6):
            await trio.sleep(0.3 + step / 2000)
            await app.insert(Work(step))
        await finish(app, Work())
        assert await app.jobs.count() == 12
