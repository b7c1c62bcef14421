"""A full server, or a handler that hogs the loop, makes other work late, but no worse."""

import time
from collections import Counter
from contextlib import ExitStack, suppress

import psycopg
import trio

from support.apps import Work, finish, kind, sql, until


async def test_results_are_saved_on_a_server_that_has_since_filled(make_app, own_database, schema):
    sql(own_database, f"create role {schema} login connection limit 9")
    sql(own_database, f"create schema {schema} authorization {schema}")
    url = own_database.replace("postgres@", f"{schema}@")
    app, runs = make_app(url), Counter()

    @app.handler(Work)
    async def work(job):
        runs[job.id] += 1

    with ExitStack() as other_clients:
        async with app.running(signals=False):
            with suppress(psycopg.OperationalError):
                while True:
                    other_clients.enter_context(psycopg.connect(url))
            await app.insert_many([Work()] * 200)
            await until(lambda: len(runs) == 200)
    assert set(runs.values()) == {1}
    states = sql(own_database, f"select state::text, count(*) from {schema}.jobs group by 1")
    assert states == [("completed", 200)]


async def test_jobs_run_beside_a_handler_that_keeps_blocking_the_loop(app):
    Mail, mailed = kind("mail", queue="mail"), trio.Event()

    @app.handler(Work)
    async def export(job):
        await app.insert(Mail())
        for _ in range(40):
            time.sleep(0.6)  # noqa: ASYNC251
            await trio.lowlevel.checkpoint()
            if mailed.is_set():
                return "mailed meanwhile"
        return None

    @app.handler(Mail)
    async def mail(job):
        mailed.set()

    async with app.running(signals=False):
        assert (await finish(app, Work())).result == "mailed meanwhile"
