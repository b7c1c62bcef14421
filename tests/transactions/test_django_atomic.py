"""Calls and steps inside Django's `atomic()`. Django is global, so each test is a process."""

import textwrap

import pytest

from faces.producers import django_database
from support.processes import script

PRELUDE = """
import threading
import django, pytest, trio, trioqueue
from django.conf import settings
from django.db import connection, transaction
from support.apps import Work, at_once, finish, kind
from trioqueue.integrations.django import DjangoApp

settings.configure(DATABASES={{"default": {database!r}}}, DEBUG=True)
django.setup()
app = DjangoApp(retry=at_once)
jobs = app.sync.jobs

def write(n) -> int:
    with connection.cursor() as cursor:
        cursor.execute("insert into {table} values (%s)", [n])
    return n
"""


@pytest.fixture
def run(tmp_path, reaped, any_url, schema, ledger):
    def run(source):
        prelude = PRELUDE.format(database=django_database(any_url), table=ledger.table)
        process = reaped(
            script(prelude + textwrap.dedent(source), tmp_path, TRIOQUEUE_SCHEMA=schema)
        )
        assert process.wait() == 0
        return process.lines

    return run


def test_calls_join_it_and_never_wait_for_it(run):
    assert run("""
        Single = kind("single", unique=trioqueue.Unique())
        old = app.sync.insert(Single())
        with transaction.atomic():
            assert app.sync.insert(Single()).id == old.id
            new = app.sync.insert(Work())
            for call in (
                lambda: jobs.cancel(old.id, conn=None),
                lambda: jobs.wait(old.id, 5),
                lambda: jobs.wait(new.id, 5),
            ):
                with pytest.raises(trioqueue.UsageError, match="would wait for ever"):
                    call()
            print(jobs.cancel(old.id).state, jobs.cancel(new.id, conn=connection).state)
            thread = threading.Thread(target=lambda: print(jobs.count()))
            thread.start()
            thread.join()
            app.sync.queues.pause("default", conn=connection)
            transaction.set_rollback(True)
        print(*[job.state for job in jobs.list()], app.sync.queues.stats()["default"].paused)
    """) == ["cancelled cancelled", "1", "available False"]


def test_a_step_commits_with_what_it_wrote(run, ledger):
    assert run("""
        @app.handler(Work)
        def work(job):
            with transaction.atomic():
                job.sync.step("charge", print, "charged")
                with transaction.atomic():
                    job.sync.step("write", write, 0)
                    transaction.set_rollback(job.attempt < 3)
                if job.attempt == 1:
                    job.sync.step("write", write, 1)
                    raise ValueError
                if job.attempt == 2:
                    job.sync.step("write", write, 2)
            assert job.attempt == 3

        async def main():
            async with app.running(signals=False):
                job = await finish(app, Work(), max_attempts=3)
                print(job.state, *[error.error.partition(":")[0] for error in job.errors])

        trio.run(main)
    """) == ["charged", "completed ValueError AssertionError"]
    assert ledger.rows() == [2]
