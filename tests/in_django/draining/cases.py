"""Run by Django's test runner, in the project that `test_draining.py` writes."""

import threading

import pytest
import trio
from django.db import IntegrityError, connection, transaction
from django.test import TestCase, TransactionTestCase
from shop.jobs import Blocking, OnAsyncio, OnTrio, actions, client, count_notes, news
from shop.models import Note
from shop.queue import app

from trioqueue import UsageError, testing


def action(function):
    actions[function.__name__] = function
    return function.__name__


def texts():
    return sorted(Note.objects.values_list("text", flat=True))


@action
def note(job):
    Note.objects.create(text=f"{Note.objects.count()} before")


class InOneTransaction(TestCase):
    def setUp(self):
        # What an earlier test had committed would show here.
        assert app.sync.jobs.count(conn=None) == 0
        Note.objects.create(text="uncommitted")

    def test_a_def_handler_shares_the_tests_rows_and_its_job_is_stored(self):
        id = app.sync.insert(Blocking(note)).id
        assert [(job.id, job.state) for job in testing.sync.drain(app)] == [(id, "completed")]
        assert texts() == ["1 before", "uncommitted"]
        assert app.sync.jobs.get(id).state == "completed"
        assert testing.sync.drain(app) == []

    def test_an_async_handler_has_the_rows_its_resources_and_its_inserts(self):
        @action
        async def fan_out(job):
            await Note.objects.acreate(text=client.value)
            await job.app.insert(Blocking(note))
            return await job.step("count", Note.objects.acount)

        app.sync.insert(OnAsyncio(fan_out))
        assert [job.result for job in testing.sync.drain(app)] == [2, None]
        assert texts() == ["2 before", "open", "uncommitted"]

    async def test_an_async_test_drains_too(self):
        @action
        async def count(job):
            return await Note.objects.acount()

        actions["tick"] = lambda job: app.sync.insert(OnAsyncio(count)).id
        await testing.tick(app, "hourly")
        first, second = await testing.drain(app)
        assert (first.result, second.result) == (second.id, 1)

    def test_a_handler_for_a_child_process_sees_the_rows_too(self):
        count_notes.sync.insert()
        assert [job.result for job in testing.sync.drain(app)] == [1]

    def test_steps_retries_and_complete(self):
        @action
        def flaky(job):
            job.sync.step("once", actions[note], job)
            if job.attempt == 1:
                raise OSError("not yet")
            with transaction.atomic(durable=True):
                job.sync.complete(connection, "done")

        app.sync.insert(Blocking(flaky), delay=3600)
        assert testing.sync.drain(app) == []
        [job] = testing.sync.drain(app, scheduled=True, raise_failures=False)
        assert (job.state, job.attempt, job.result) == ("completed", 2, "done")
        assert texts() == ["1 before", "uncommitted"]

    def test_priorities_dependencies_and_cancellations(self):
        order = []

        @action
        def record(job):
            order.append(job.id)

        last = app.sync.insert(Blocking(record), priority=5).id
        first = app.sync.insert(Blocking(record), priority=1).id
        second = app.sync.insert(Blocking(record), after=[first]).id
        app.sync.jobs.cancel(app.sync.insert(Blocking(record)).id)
        testing.sync.drain(app)
        assert order == [first, second, last]

    def test_a_failure_is_raised_and_keeps_what_autocommit_would(self):
        @action
        def fail(job):
            Note.objects.create(text="kept")
            with transaction.atomic():
                Note.objects.create(text="undone")
                raise KeyError("planned")

        app.sync.insert(Blocking(fail))
        with pytest.raises(KeyError):
            testing.sync.drain(app)
        assert texts() == ["kept", "uncommitted"]

    def test_a_refused_statement_fails_its_job_and_not_the_tests_transaction(self):
        @action
        def repeat(job):
            Note.objects.create(text="uncommitted")

        id = app.sync.insert(Blocking(repeat)).id
        with pytest.raises(IntegrityError):
            testing.sync.drain(app)
        assert app.sync.jobs.get(id).attempt == 1
        assert texts() == ["uncommitted"]

    def test_on_commit_callbacks_are_the_tests_to_run(self):
        @action
        def later(job):
            transaction.on_commit(lambda: app.sync.insert(Blocking(note)))

        app.sync.insert(Blocking(later))
        with self.captureOnCommitCallbacks(execute=True):
            assert len(testing.sync.drain(app)) == 1
        assert len(testing.sync.drain(app)) == 1

    def test_a_job_times_out(self):
        @action
        async def hang(job):
            await trio.sleep_forever()

        app.sync.insert(OnTrio(hang))
        with pytest.raises(trio.TooSlowError):
            testing.sync.drain(app)

    def test_the_drain_times_out_under_a_thread_that_hangs(self):
        self.addCleanup((release := threading.Event()).set)

        @action
        def hang(job):
            release.wait()

        app.sync.insert(Blocking(hang))
        with pytest.raises(TimeoutError, match="still busy"):
            testing.sync.drain(app, timeout=0.2)
        assert texts() == ["uncommitted"]

    def test_an_isolated_app_delivers_messages(self):
        with testing.isolated(app):
            news.sync.publish(Blocking(note))
            assert [job.state for job in testing.sync.drain(app)] == ["completed"]
        assert texts() == ["1 before", "uncommitted"]

    def test_what_cannot_join_the_transaction_names_the_remedy(self):
        @action
        async def elsewhere(job):
            async with app.transaction():
                pass

        app.sync.insert(OnAsyncio(elsewhere))
        with pytest.raises(UsageError, match="TransactionTestCase"):
            testing.sync.drain(app)
        with testing.running(app), pytest.raises(UsageError, match="TransactionTestCase"):
            testing.sync.drain(app)


class WithRealCommits(TransactionTestCase):
    def test_the_test_database_needs_no_isolation(self):
        actions["tick"] = actions[note]
        testing.sync.tick(app, "hourly")
        assert testing.sync.inserted(app, Blocking, conn=None) == [Blocking("tick")]
        assert [job.state for job in testing.sync.drain(app)] == ["completed"]
        assert texts() == ["0 before"]
