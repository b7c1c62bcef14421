"""Hooks and middleware round an insert."""

import asyncio
import contextvars
import threading
from contextlib import asynccontextmanager, suppress

import psycopg
import pytest
import trio

import trioqueue
from support.apps import Work, kind, sql
from support.plugins import Tracing
from trioqueue import plugin


def middleware(function):
    return plugin(insert_many=asynccontextmanager(function))


@pytest.fixture
def audit(database_url, schema, app):
    """The name of a table for plugins to write to."""
    app.sync.jobs.count()
    sql(database_url, f"create table {schema}.audit (note text)")
    return f"{schema}.audit"


async def test_middleware_sees_merged_params_and_then_results_in_order(make_app):
    seen = []

    @middleware
    async def watching(batch):
        assert isinstance(batch.params, tuple)
        seen.append([(p.kind, p.queue, p.priority, p.max_attempts, p.topic) for p in batch.params])
        yield
        seen.append(list(batch.results))

    Mail = kind("mail", queue="mail", priority=3)
    async with make_app(plugins=[watching], max_attempts=4).connect() as app:
        many = await app.insert_many([Mail(), trioqueue.Insert(Work(), priority=9)])
        one = await app.insert(Mail(), max_attempts=2)
    assert seen == [
        [("mail", "mail", 3, 4, None), ("work", "default", 9, 4, None)],
        many,
        [("mail", "mail", 3, 2, None)],
        [one],
    ]


async def test_changed_params_are_stored_for_their_own_job_alone(make_app):
    def change(params):
        if params.args.n:
            params.encoded_args = b'{"n": %d}' % (params.args.n * 10)
            params.queue, params.priority, params.delay = "other", params.args.n, 3600
            params.metadata["nested"]["n"] = params.args.n
            params.tags.append("changed")

    metadata = {"nested": {}}
    async with make_app(plugins=[plugin(insert_begin=change)]).connect() as app:
        inserted = await app.insert_many(map(Work, [1, 1, 0, 2]), metadata=metadata, tags=["t"])
        jobs = [await app.jobs.get(job.id) for job in inserted]
    assert [(j.args["n"], j.queue, j.priority, j.state, j.metadata, j.tags) for j in jobs] == [
        (10, "other", 1, "scheduled", {"nested": {"n": 1}}, ("t", "changed")),
        (10, "other", 1, "scheduled", {"nested": {"n": 1}}, ("t", "changed")),
        (0, "default", 0, "available", {"nested": {}}, ("t",)),
        (20, "other", 2, "scheduled", {"nested": {"n": 2}}, ("t", "changed")),
    ]
    assert metadata == {"nested": {}}


async def test_metadata_that_is_equal_but_not_the_same_stays_apart(make_app):
    values = [1, True, 1.0]
    marking = plugin(insert_begin=lambda params: params.metadata.update(v=values[params.args.n]))
    async with make_app(plugins=[marking]).connect() as app:
        inserted = await app.insert_many(map(Work, range(2)), metadata={"v": 1.0})
        stored = [(await app.jobs.get(job.id)).metadata["v"] for job in inserted]
    assert [type(value) for value in stored] == [int, bool]


@pytest.mark.parametrize(
    ("field", "value"),
    [("encoded_args", b"{"), ("queue", "no good"), ("priority", "1"), ("metadata", {"a": print})],
)
async def test_a_bad_change_is_refused_by_name(make_app, field, value):
    spoiling = plugin(insert_begin=lambda params: setattr(params, field, value))
    async with make_app(plugins=[spoiling]).connect() as app:
        with pytest.raises(
            trioqueue.InvalidJob, match=f"after the insert plugins of work.*{field}"
        ):
            await app.insert(Work())
        assert await app.jobs.count() == 0


async def test_a_kinds_middleware_sees_the_whole_batch_once_and_its_hooks_their_own(make_app):
    batches, hooked = [], []

    @middleware
    async def shared(batch):
        batches.append([params.kind for params in batch.params])
        yield

    A = kind("a", plugins=[shared, plugin(insert_begin=lambda params: hooked.append(params.kind))])
    B = kind("b", plugins=[shared])
    async with make_app().connect() as app:
        await app.insert_many([Work(), A(), B(), A()])
        await app.insert(Work())
    assert (batches, hooked) == ([["work", "a", "b", "a"]], ["a", "a"])


async def test_skip_inserts_nothing_and_says_so(make_app):
    @middleware
    async def skipping(batch):
        raise trioqueue.Skip
        yield

    calls = []
    plugins = [Tracing("outer", calls), skipping, Tracing("inner", calls)]
    async with make_app(plugins=plugins).connect() as app:
        assert [job.skipped for job in await app.insert_many([Work(), Work()])] == [True, True]
        assert await app.jobs.count() == 0
    assert calls == ["outer:insert(", "outer:insert)"]


async def test_middleware_that_never_yields_is_named(make_app):
    class Forgetful(trioqueue.Plugin):
        @asynccontextmanager
        async def insert_many(self, batch):
            return
            yield

    async with make_app(plugins=[Forgetful()]).connect() as app:
        with pytest.raises(trioqueue.PluginError, match=r"Forgetful\.insert_many ended without"):
            await app.insert(Work())


async def test_middleware_cannot_hide_a_failed_insert_from_the_producer(make_app):
    @middleware
    async def hiding(batch):
        with suppress(Exception):
            yield

    async with make_app(plugins=[hiding, plugin(insert_end=lambda _: 1 / 0)]).connect() as app:
        with pytest.raises(ZeroDivisionError):
            await app.insert(Work())
        assert await app.jobs.count() == 0


async def test_middleware_cannot_drop_jobs_from_the_batch(make_app):
    @middleware
    async def dropping(batch):
        batch.params = batch.params[1:]
        yield

    async with make_app(plugins=[dropping]).connect() as app:
        with pytest.raises(AttributeError):
            await app.insert_many([Work(), Work()])


def auditing(table, threads):
    """Writes before and after the insert, and then fails for odd `n`: in Python, or in SQL."""

    @middleware
    async def audit(batch):
        threads.add(threading.current_thread())
        n = batch.params[0].args.n
        await batch.conn.execute(f"insert into {table} values (%s)", [f"before {n}"])
        yield
        assert await batch.conn.execute("select %s::int", [n]) == [(n,)]
        if n == 1:
            raise LookupError
        if n == 3:
            await batch.conn.execute("select 1 / 0")

    return audit


async def insert_four(insert):
    await insert(0)
    with pytest.raises(LookupError):
        await insert(1)
    with pytest.raises(psycopg.errors.DivisionByZero):
        await insert(3)
    await insert(2)


async def on_own_connections(app, url):
    async with app.connect():
        await insert_four(lambda n: app.insert(Work(n)))


async def in_a_transaction(app, url):
    async with app.connect(), app.transaction() as conn:
        await insert_four(lambda n: app.insert(Work(n), conn=conn))


async def blocking(app, url, conn=None):
    async def insert(n):
        app.sync.insert(Work(n), conn=conn)

    await insert_four(insert)


async def blocking_in_a_transaction(app, url):
    with psycopg.connect(url) as conn:
        await blocking(app, url, conn)


def without_a_loop(coroutine):
    with suppress(StopIteration):
        coroutine.send(None)


@pytest.mark.parametrize(
    ("run", "produce"),
    [
        (lambda coroutine: trio.run(lambda: coroutine), on_own_connections),
        (lambda coroutine: trio.run(lambda: coroutine), in_a_transaction),
        (asyncio.run, on_own_connections),
        (asyncio.run, in_a_transaction),
        (without_a_loop, blocking),
        (without_a_loop, blocking_in_a_transaction),
    ],
    ids=["trio", "trio conn", "asyncio", "asyncio conn", "sync", "sync conn"],
)
def test_an_error_undoes_the_insert_and_the_plugins_writes_for_every_producer(
    make_app, database_url, audit, run, produce
):
    threads = set()
    app = make_app(plugins=[auditing(audit, threads), Tracing("hooks", [])])
    run(produce(app, database_url))

    assert sorted(job.args["n"] for job in app.sync.jobs.list()) == [0, 2]
    assert sql(database_url, f"select * from {audit} order by 1") == [("before 0",), ("before 2",)]
    assert threads == {threading.current_thread()}


async def test_a_rollback_takes_the_plugins_writes_with_it(make_app, database_url, audit):
    async with make_app(plugins=[auditing(audit, set())]).connect() as app:
        async with app.transaction() as conn:
            await app.insert(Work(), conn=conn)
            raise psycopg.Rollback
        assert await app.jobs.count() == 0
    assert sql(database_url, f"select * from {audit}") == []


async def test_hooks_read_the_producers_variables_and_cannot_change_them(make_app):
    tenant = contextvars.ContextVar("tenant")

    async def stamp(params):
        params.metadata["tenant"] = tenant.get()
        tenant.set("changed")

    tenant.set("acme")
    async with make_app(plugins=[plugin(insert_begin=stamp)]).connect() as app:
        jobs = [await app.jobs.get(job.id) for job in await app.insert_many([Work(), Work()])]
    assert [job.metadata for job in jobs] == [{"tenant": "acme"}] * 2
    assert tenant.get() == "acme"
