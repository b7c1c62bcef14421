"""Settings, routers, and connecting."""

import math
from datetime import timedelta

import attrs
import pytest
import trio

import trioqueue
from support import processes
from support.apps import Work, finish, kind, sql
from trioqueue import App, ConfigurationError


async def handle(job):
    return "handled"


def test_an_argument_beats_the_environment_which_beats_the_default(monkeypatch):
    for name, value in {
        "DATABASE_URL": "postgresql://second/db",
        "TRIOQUEUE_DATABASE_URL": " postgresql://first/db\r",
        "TRIOQUEUE_SHUTDOWN_TIMEOUT": "500MS",
        "TRIOQUEUE_LEASE": "2m",
        "TRIOQUEUE_MIGRATE": "False",
        "TRIOQUEUE_ONLY": "a, b",
        "TRIOQUEUE_KEEP_COMPLETED": "forever",
        "TRIOQUEUE_THREADS": "",
    }.items():
        monkeypatch.setenv(name, value)
    settings = App(lease=timedelta(seconds=3)).settings
    assert (settings.database, settings.lease) == ("postgresql://first/db", 3)
    assert (settings.shutdown_timeout, settings.migrate, settings.only) == (0.5, False, {"a", "b"})
    assert (settings.keep_completed, settings.threads, settings.flush_grace) == (math.inf, 10, 5)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("LEASE", "soon"),
        ("LEASE", "0"),
        ("POOL_SIZE", "1.5"),
        ("MIGRATE", "?"),
        ("RUNNER", "curio"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"TRIOQUEUE_{name}", value)
    with pytest.raises(ConfigurationError, match=f"TRIOQUEUE_{name}"):
        App()


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: App(lease=-1), "lease"),
        (lambda: App(shutdown_timeout=float("nan")), "shutdown_timeout"),
        (lambda: App(schema='x"; drop'), "schema"),
        (lambda: App(only="mail"), r"only must be a list"),
        (lambda: App(queues={"mail": 5}), "Queue"),
        (lambda: App(pool_sise=1), "did you mean 'pool_size'"),
        (lambda: App("mysql://root:secret@host/db"), "not a valid PostgreSQL URL"),
        (lambda: trioqueue.job("a b"), "kind must be"),
        (lambda: trioqueue.job(Work), "name the kind"),
        (lambda: trioqueue.job("plain")(type("Plain", (), {})), "attrs class"),
        (lambda: kind(timeout=0), "timeout"),
        (lambda: kind(retry=5), "retry must be a function"),
        (lambda: kind(key="m"), "unknown key field 'm'"),
        (lambda: App().handler(attrs.make_class("Plain", [])), "not a kind of job"),
        (lambda: App().handler(handle), "name the class"),
        (lambda: App().handler(Work)(lambda: None), "one argument"),
        (lambda: App().handler(Work, runner="asyncio")(lambda job: None), "plain def"),
        (lambda: App().task(lambda: None), "async def"),
    ],
)
def test_a_bad_declaration_is_named(declare, message):
    with pytest.raises(ConfigurationError, match=message) as error:
        declare()
    assert "secret" not in str(error.value)


async def test_routers_nest_and_pass_on_later_declarations(app):
    outer, inner, late = trioqueue.Router(), trioqueue.Router(), kind("late")
    inner.handler(Work)(handle)
    outer.include(inner)
    app.include(outer)
    inner.handler(late)(handle)
    async with app.running(signals=False):
        assert [(await finish(app, args())).result for args in (Work, late)] == ["handled"] * 2
        with pytest.raises(trioqueue.UsageError, match="is running"):
            inner.handler(kind("later"))(handle)


def test_registering_twice_raises_and_changes_nothing():
    app, router, other = App(), trioqueue.Router(), kind("other")
    app.handler(Work)(handle)
    with pytest.raises(ConfigurationError, match="handler for work is already"):
        app.handler(kind("renamed", aliases=["work"]))(handle)
    router.handler(other)(handle)
    router.handler(Work)(handle)
    with pytest.raises(ConfigurationError, match="handler for work is already"):
        app.include(router)
    app.handler(other)(handle)
    empty = trioqueue.Router()
    app.include(empty)
    with pytest.raises(ConfigurationError, match="already included"):
        app.include(empty)


async def test_an_app_that_needs_a_database_names_both_ways():
    app = App()
    app.handler(Work)(handle)
    with pytest.raises(ConfigurationError, match=r'TRIOQUEUE_DATABASE_URL.*"embedded"'):
        await app.serve(signals=False)


async def test_inserting_without_connecting_names_the_remedy(app):
    with pytest.raises(trioqueue.UsageError, match=r"app\.connect\(\)"):
        await app.insert(Work())


async def test_sqlalchemy_urls_work(make_app, database_url):
    app = make_app(database_url.replace("postgresql://", "postgresql+psycopg://"))
    async with app.connect():
        assert await app.jobs.count() == 0


async def test_migrate_false_only_checks(make_app):
    with pytest.raises(trioqueue.SchemaError, match="trioqueue migrate"):
        await make_app(migrate=False).serve(signals=False)
    assert [await make_app(migrate=False).migrate() for _ in range(2)] == [[1, 2], []]
    async with make_app(migrate=False).connect() as app:
        assert await app.jobs.count() == 0


async def test_the_printed_migration_sets_up_a_working_schema(make_app, database_url):
    app = make_app(migrate=False)
    app.handler(Work)(handle)
    sql(database_url, app.migration_sql())
    async with app.running(signals=False):
        assert (await finish(app, Work())).result == "handled"


async def test_a_role_that_cannot_create_the_schema_is_told_so(make_app, database_url, schema):
    sql(database_url, f"create role {schema}")
    try:
        with pytest.raises(trioqueue.SchemaError, match="this role may not set up"):
            await make_app(f"{database_url}&options=-crole%3D{schema}").migrate()
    finally:
        sql(database_url, f"drop role {schema}")


async def test_ten_processes_migrate_at_once_and_some_are_killed(database_url, schema, tmp_path):
    source = """
        import trio, trioqueue
        app = trioqueue.App()
        print("ready")
        input()
        print("applied", trio.run(app.migrate))
    """
    environment = {"TRIOQUEUE_DATABASE_URL": database_url, "TRIOQUEUE_SCHEMA": schema}
    workers = [processes.script(source, tmp_path, **environment) for _ in range(10)]
    try:
        for worker in workers:
            worker.expect("ready")
        for worker in workers:
            worker.send()
        for worker in workers[:3]:
            await trio.sleep(0.02)
            worker.kill()
        assert [worker.wait() for worker in workers[3:]] == [0] * 7
    finally:
        for worker in workers:
            worker.close()
    assert sum("applied [1, 2]" in worker.lines for worker in workers) <= 1
    assert sql(database_url, f"select version from {schema}.migration order by 1") == [(1,), (2,)]


async def test_apps_coexist_on_their_own_schemas(make_app, database_url, schema):
    first, second = make_app(), make_app(schema=f"{schema}_2")
    second.handler(Work)(handle)
    try:
        async with first.running(signals=False), second.running(signals=False):
            await first.insert(Work())
            await finish(second, Work())
            assert await first.jobs.count(state="available") == await second.jobs.count() == 1
    finally:
        sql(database_url, f"drop schema {schema}_2 cascade")
