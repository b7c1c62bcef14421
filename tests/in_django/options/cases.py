"""Run by Django's test runner, in the project that `test_task_backend.py` writes."""

import sys

import pytest
import trio
from django.core.exceptions import ImproperlyConfigured
from django.tasks import default_task_backend, task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished
from django.test import TestCase
from shop import tasks
from shop.models import Note
from shop.queue import app

import trioqueue
from trioqueue import testing
from trioqueue.integrations.django import TaskBackend


def late():
    pass


@task(backend="patient")
def fail_here():
    raise OSError


def worked(result, **options):
    testing.sync.drain(app, raise_failures=False, **options)
    result.refresh()
    return result


def classes(result):
    return [error.exception_class for error in result.errors]


class Options(TestCase):
    def setUp(self):
        self.finished = []
        task_finished.connect(self.hear)
        self.addCleanup(task_finished.disconnect, self.hear)

    def hear(self, sender, task_result, **_):
        assert sender is TaskBackend
        Note.objects.count()  # a receiver may use the ORM
        self.finished.append((task_result.status, classes(task_result), sys.exc_info()[0]))

    def test_a_task_is_a_kind_named_by_its_path(self):
        job = app.sync.jobs.get(tasks.add.enqueue(1, b=2).job_id)
        assert (job.kind, job.queue, job.priority) == ("shop.tasks.add", "mail", -9)
        assert job.max_attempts == 1

    def test_retries_are_attempts_and_only_the_end_is_signalled(self):
        result = worked(tasks.flaky.enqueue(["OSError", "OSError"]))
        assert (result.attempts, result.return_value) == (3, ["builtins.OSError"] * 2)
        assert self.finished == [("SUCCESSFUL", [OSError] * 2, None)]
        job = app.sync.jobs.get(result.job_id)
        assert (job.tags, result.worker_ids[-1]) == (("flaky",), str(job.worker_id))

    def test_an_error_that_is_not_retried_ends_it(self):
        result = worked(tasks.flaky.enqueue(["OSError", "KeyError", "OSError"]))
        assert (result.status, classes(result)) == ("FAILED", [OSError, KeyError])
        assert self.finished == [("FAILED", [OSError, KeyError], KeyError)]

    def test_a_backends_options_reach_all_its_tasks_and_a_waiting_retry_is_ready(self):
        for failing in tasks.fail, fail_here:
            result = worked(failing.enqueue())
            assert (result.status, result.attempts, result.finished_at) == ("READY", 1, None)
            assert (worked(result, scheduled=True).status, result.attempts) == ("FAILED", 2)

    def test_a_value_that_cannot_be_stored_fails_the_task_without_repeating_it(self):
        for what in "set", "nan", "nul", "large":
            result = worked(tasks.unstorable.enqueue(what), scheduled=True)
            assert (result.status, result.attempts) == ("FAILED", 1)
        assert [status for status, *_ in self.finished] == ["FAILED"] * 4

    def test_a_models_own_exception_is_found(self):
        assert classes(worked(tasks.find.enqueue())) == [Note.DoesNotExist]

    def test_a_timeout_is_signalled(self):
        assert classes(worked(tasks.hang.enqueue())) == [trio.TooSlowError]
        assert self.finished == [("FAILED", [trio.TooSlowError], trio.TooSlowError)]

    def test_a_cancelled_task_has_failed(self):
        result = tasks.add.enqueue(1, 2)
        app.sync.jobs.cancel(result.job_id)
        assert (worked(result).status, result.attempts, result.started_at) == ("FAILED", 0, None)
        assert self.finished == [("FAILED", [trioqueue.CancelJob], None)]
        assert classes(result) == [trioqueue.CancelJob]

    def test_a_snooze_is_no_attempt(self):
        result = worked(tasks.snooze.enqueue())
        assert (result.status, result.attempts, self.finished) == ("READY", 0, [])

    def test_a_receiver_that_raises_does_not_fail_work_that_is_done(self):
        def broken(**_):
            raise OSError

        task_finished.connect(broken)
        self.addCleanup(task_finished.disconnect, broken)
        assert worked(tasks.add.enqueue(1, 2)).return_value == 3

    def test_unique_and_key_see_arguments_by_name_however_they_are_passed(self):
        enqueued = []

        def hear(task_result, **_):
            enqueued.append(task_result.id)

        task_enqueued.connect(hear)
        self.addCleanup(task_enqueued.disconnect, hear)
        first = tasks.refresh.enqueue(7, note="first")
        same = tasks.refresh.enqueue(full=False, user=7, note="second")
        other = tasks.refresh.enqueue(7, True)
        assert (same.id, enqueued) == (first.id, [first.id, other.id])
        assert worked(same).return_value == "first"
        assert app.sync.jobs.get(first.job_id).key == "7"

    def test_args_fit_schedules_bulk_inserts_and_the_kit(self):
        testing.sync.tick(app, "hourly")
        app.sync.insert_many([tasks.add.using(priority=50).args(n, n) for n in (2, 3)])
        seen = [(job.result, job.queue, job.priority) for job in testing.sync.drain(app)]
        assert seen == [(3, "mail", -9), (4, "mail", -50), (6, "mail", -50)]
        assert testing.sync.perform(app, tasks.add.args(4, 5)).result == 9

    def test_a_job_under_an_earlier_name_is_worked(self):
        app.sync.insert(trioqueue.untyped("shop.old.add")(args=[1, 2]))
        assert [job.result for job in testing.sync.drain(app)] == [3]

    def test_an_id_cannot_be_guessed_and_reaches_no_other_job(self):
        one, two = tasks.add.enqueue(1, 2), tasks.add.enqueue(1, 2)
        other = app.sync.insert(trioqueue.untyped("other")(token="abc")).id
        guess = one.id.replace(str(one.job_id), str(two.job_id), 1)
        for id in guess, f"{two.job_id}-", f"{other}-", f"{other}-abc":
            with pytest.raises(TaskResultDoesNotExist):
                default_task_backend.get_result(id)

    def test_mistakes_are_named(self):
        with pytest.raises(InvalidTask, match=r"late is defined after .* timeout; move it"):
            task(timeout=5)(late)
        with pytest.raises(InvalidTask, match="did you mean 'max_attempts'"):
            task(max_attempt=5)(late)
        with pytest.raises(InvalidTask, match="already a task with other options"):
            task(timeout=5)(tasks.add.func)
        with pytest.raises(ImproperlyConfigured, match=r"TASKS\['new'\]: .*did you mean 'timeout'"):
            TaskBackend("new", {"OPTIONS": {"timeouts": 5}})
        with pytest.raises(ImproperlyConfigured, match="a queue must be"):
            TaskBackend("new", {"QUEUES": ["two words"]})
