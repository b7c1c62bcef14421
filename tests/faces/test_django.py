"""What a Django project gets beyond the example in the manual. Django is global, so each test is
a process.
"""

import textwrap

import pytest
from producers import django_database

from support.processes import script

PRELUDE = """
import django, trio, trioqueue
from django.conf import settings
from django.db import connection, connections, transaction
from support.apps import Work, at_once, finish, sql
from trioqueue.integrations.django import DjangoApp

sqlite = {{"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
settings.configure(DATABASES={{"default": {database!r}, "sqlite": sqlite}})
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

        app = DjangoApp(runner="asyncio")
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
