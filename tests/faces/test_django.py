"""What a Django project gets beyond the example in the manual. Django is global, so each test is
a process.
"""

import textwrap
import uuid

import pytest
from producers import django_database

from support.processes import script

PRELUDE = """
import os, sys
import django, trio, trioqueue
from django.conf import settings
from django.db import connection, connections, transaction
from support.apps import Work, at_once, finish, sql
from trioqueue.integrations.django import DjangoApp

sqlite = {{"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
settings.configure(
    DATABASES={{"default": {database!r}, "sqlite": sqlite}},
    INSTALLED_APPS=["trioqueue.integrations.django"],
    TRIOQUEUE_APP="__main__:app",
)
django.setup()
URL = {url!r}
"""


@pytest.fixture
def run(tmp_path, reaped, database_url, schema):
    def run(source, **options):
        database = django_database(database_url) | options
        source = PRELUDE.format(database=database, url=database_url) + textwrap.dedent(source)
        process = reaped(script(source, tmp_path, TRIOQUEUE_SCHEMA=schema))
        assert process.wait() == 0
        return process.lines

    return run


def test_inserts_join_atomic_unless_conn_is_none(run):
    assert run("""
        app = DjangoApp()
        trio.run(app.migrate)
        with transaction.atomic():
            app.sync.insert(Work(1))
            app.sync.insert(Work(2), conn=None)
            transaction.set_rollback(True)
        app.sync.insert(Work(3))
        print([job.args["n"] for job in app.sync.jobs.list()])
    """) == ["[2, 3]"]


@pytest.mark.parametrize(("age", "connections"), [(0, 3), (None, 2)])
def test_old_and_broken_connections_are_closed_round_each_attempt(run, age, connections):
    source = """
        app = DjangoApp(threads=1, retry=at_once)
        backends = []

        @app.handler(Work)
        def work(job):
            with connection.cursor() as cursor:
                cursor.execute("select pg_backend_pid()")
                backends.append(cursor.fetchone())
                if job.args.n and job.attempt == 1:
                    cursor.execute("select pg_terminate_backend(pg_backend_pid())")

        async def main():
            async with app.running(signals=False):
                print([(await finish(app, Work(n))).attempt for n in (0, 1)])

        trio.run(main)
        print(len(set(backends)))
    """
    assert run(source, CONN_MAX_AGE=age) == ["[1, 2]", str(connections)]


def test_an_asyncio_handler_may_use_the_async_orm_and_leaks_no_connection(run):
    assert run("""
        from asgiref.sync import sync_to_async

        app = DjangoApp()
        used = []

        def query():
            connection.ensure_connection()
            used.append(connection.connection)

        @app.handler(Work)
        async def work(job):
            await sync_to_async(query)()

        async def main():
            async with app.running(signals=False):
                print([(await finish(app, Work())).state.value for _ in range(2)])

        trio.run(main)
        print([bool(conn.closed) for conn in used])
    """) == ["['completed', 'completed']", "[True, True]"]


def test_mistakes_are_named(run):
    [other, unknown, own] = run("""
        for arguments in [{"using": "sqlite"}, {"using": "replica"}, {"database": URL}]:
            try:
                DjangoApp(**arguments).settings
            except trioqueue.ConfigurationError as error:
                print(error)
    """)
    assert "is sqlite; name a PostgreSQL database" in other
    assert "'replica' is not an alias" in unknown
    assert "name it with using=" in own


def test_the_runner_is_asyncio_unless_an_argument_or_the_environment_says_otherwise(run):
    assert run("""
        print(DjangoApp().settings.runner, DjangoApp(runner=None).settings.runner)
        print(DjangoApp(runner="trio").settings.runner)
        os.environ["TRIOQUEUE_RUNNER"] = "trio"
        print(DjangoApp().settings.runner, DjangoApp(runner="asyncio").settings.runner)
    """) == ["asyncio asyncio", "trio", "trio asyncio"]


def test_the_blocking_orm_is_refused_on_trio_but_not_in_its_threads(run):
    *refusals, state = run("""
        from django.core.exceptions import SynchronousOnlyOperation

        app = DjangoApp()
        connection.ensure_connection()  # trio will share this thread
        uses = [
            connection.cursor,
            connection.chunked_cursor,
            transaction.atomic()(lambda: None),
            connections["sqlite"].ensure_connection,
        ]

        def try_each():
            for use in uses:
                try:
                    use()
                    print("allowed")
                except SynchronousOnlyOperation as error:
                    print(error)

        @app.task
        async def task():
            try_each()

        @app.handler(Work, runner="trio")
        async def work(job):
            try_each()
            await trio.to_thread.run_sync(lambda: connection.cursor().execute("select"))

        async def main():
            async with app.running(signals=False):
                return await finish(app, Work())

        print(trio.run(main).state.value)
    """)
    assert (len(refusals), state) == (8, "completed")
    assert all("plain def" in line and 'runner="asyncio"' in line for line in refusals)


def test_the_orm_in_a_work_hook_names_around_handler_where_it_works_and_leaks_nothing(run):
    blocking, awaited, around = run("""
        from contextlib import contextmanager
        from asgiref.sync import sync_to_async
        from support.apps import kind

        used = []

        def query(job):
            connection.cursor().execute("select")
            used.append(connection.connection)

        async def awaits_query(job):
            await sync_to_async(query)(job)

        @contextmanager
        def afterwards(job):
            yield
            query(job)

        app = DjangoApp(max_attempts=1, plugins=[trioqueue.plugin(around_handler=afterwards)])
        hooks = {"blocking": query, "awaited": awaits_query, "around": lambda job: None}
        kinds = [kind(name, plugins=[trioqueue.plugin(work_begin=hooks[name])]) for name in hooks]
        for each in kinds:
            app.handler(each)(lambda job: None)

        async def main():
            async with app.running(signals=False):
                for each in kinds:
                    job = await finish(app, each())
                    print(job.state.value, *job.errors, [bool(conn.closed) for conn in used])

        trio.run(main)
    """)
    assert blocking.startswith("discarded django.core.exceptions.SynchronousOnlyOperation")
    assert "around_handler" in blocking
    assert "around_handler" in awaited
    assert around == "completed [True]"


@pytest.mark.parametrize("real", [{}, {"NAME": "test_in_name_only"}])
def test_the_kit_refuses_the_real_database(run, real):
    source = """
        from django.test.utils import setup_test_environment
        from trioqueue import testing

        setup_test_environment()  # all that a SimpleTestCase gets
        try:
            with testing.isolated(DjangoApp()):
                print("allowed")
        except trioqueue.UsageError as error:
            print(error)
    """
    [refusal] = run(source, **real)
    assert "TransactionTestCase" in refusal
    assert "transactional_db" in refusal


def test_the_kit_takes_a_named_test_database_and_its_clones_while_they_exist(run):
    source = """
        from trioqueue import testing

        def look():
            try:
                with testing.isolated(DjangoApp()) as app:
                    print(app.settings.database.count(connection.settings_dict["TEST"]["NAME"]))
            except trioqueue.UsageError:
                print("refused")

        app = DjangoApp()
        creation, real = connection.creation, connection.settings_dict["NAME"]
        name = creation.create_test_db(verbosity=0)
        creation.clone_test_db("1", verbosity=0)
        look()
        creation.setup_worker_connection(1)  # as under --parallel
        look()
        creation.destroy_test_db(name, verbosity=0)
        creation.destroy_test_db(real, verbosity=0)
        look()
    """
    assert run(source, TEST={"NAME": f"scratch_{uuid.uuid4().hex}"}) == ["1", "1", "refused"]


def test_call_command_leaves_the_arguments_and_the_environment_as_they_were(run):
    lines = run("""
        from contextlib import suppress
        from django.core.management import call_command

        app = DjangoApp()
        os.environ["TRIOQUEUE_DATABASE_URL"] = "postgresql:///another"
        before = list(sys.argv), dict(os.environ)
        for command in "migrate", "misspelt":
            with suppress(SystemExit):
                call_command("trioqueue", command)
            print("same:", (sys.argv, dict(os.environ)) == before)
    """)
    assert lines.count("same: True") == 2
