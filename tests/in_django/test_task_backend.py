"""`django.tasks` on trioqueue."""

import json

import django
import pytest

from support.apps import sql
from support.processes import wait_until

needs_django_6 = pytest.mark.skipif(django.VERSION < (6, 0), reason="needs django.tasks")
needs_options = pytest.mark.skipif(django.VERSION < (6, 1), reason="needs options on @task")

OURS = "trioqueue.integrations.django.TaskBackend"
SETTINGS = f"""
    import os

    backend = {{"BACKEND": os.environ.get("BACKEND", {OURS!r}), "QUEUES": ["default", "mail"]}}
    TASKS = {{"default": backend, "second": backend}}
"""


@needs_django_6
@pytest.mark.parametrize("use_tz", [True, False])
def test_the_same_scenarios_give_the_same_answers_on_other_backends(project, use_tz):
    project.copy("portable")
    project.write({"settings.py": SETTINGS})
    project.write({"settings.py": f"INSTALLED_APPS += ['django_tasks_db']; USE_TZ = {use_tz}"})

    def answers(backend):
        # One thread, so that tasks end in the order in which they start.
        source = "from shop import scenarios; scenarios.main()"
        return json.loads(project.shell(source, BACKEND=backend, TRIOQUEUE_THREADS=1)[-1])

    ours = answers(OURS)
    immediate = answers("django.tasks.backends.immediate.ImmediateBackend")
    database = answers("django_tasks_db.DatabaseBackend")
    for name, seen in ours["any"].items():
        assert seen == immediate["any"][name], name
        assert seen == database["any"][name], name
    assert ours["stored"] == database["stored"]

    # They do not merely fail alike.
    result, heard = ours["any"]["context"]
    assert result["value"] == [1, "RUNNING", ["extra"], 3, "its id"]
    assert [name for name, *_ in heard] == ["task_enqueued", "task_started", "task_finished"]
    result, heard = ours["any"]["own error"]
    assert result["errors"] == [["shop.tasks.Refused", True]]
    assert heard[-1][:2] == ["task_finished", "Refused"]
    assert ours["stored"]["order"] == [f"priority {n}" for n in (100, 20, 0, -5)]
    assert set(ours["stored"]["unknown ids"]) == {"raises TaskResultDoesNotExist"}
    assert ours["stored"]["flags"] == [True] * 4


@needs_options
def test_our_options_work_on_a_task(project):
    project.copy("options")
    project.write({"settings.py": SETTINGS})
    patient = "{**backend, 'OPTIONS': {'max_attempts': 2, 'retry': lambda job: 3600}}"
    project.write({"settings.py": f"TASKS['patient'] = {patient}"})
    project.run_cases()


@needs_django_6
def test_a_worker_finds_tasks_anywhere_and_runs_again_one_whose_process_was_killed(project):
    project.copy("portable")
    tasks = """
        import pathlib, time

        @task
        def slow_at_first():
            if not pathlib.Path("began").exists():
                pathlib.Path("began").touch()
                print("began")
                time.sleep(600)
            return "again"
    """
    project.write({"settings.py": SETTINGS, "shop/tasks.py": tasks})
    project.manage("migrate")
    ids = project.shell("""
        from shop import elsewhere, tasks

        print(elsewhere.double.using(queue_name="mail").enqueue(2).id)
        print(elsewhere.triple.using(backend="second").enqueue(2).id)
        print(tasks.slow_at_first.enqueue().id)
    """)
    first = project.start("trioqueue", "run", TRIOQUEUE_LEASE=2)
    first.expect("began")
    first.close()
    second = project.start("trioqueue", "run", TRIOQUEUE_LEASE=2)
    wait_until(lambda: sql(project.url, "select count(*) from trioqueue.job") == [(0,)])
    assert second.stop() == 0
    assert project.shell(f"""
        from django.tasks import default_task_backend

        for id in {ids}:
            print(default_task_backend.get_result(id).return_value)
    """) == ["4", "6", "again"]


@needs_options
def test_a_task_runs_in_a_child_process_with_the_orm_and_the_same_results(project):
    tasks = """
        import os
        from django.tasks import signals, task
        from shop.models import Note

        @task(runner="process", takes_context=True, retry_on=(OSError,), retry=lambda job: 0)
        def work(context, then):
            Note.objects.create(text=f"{then} {context.attempt}")
            if then == "die" and context.attempt == 1:
                os._exit(1)
            if then == "fail":
                Note.objects.get(id=0)
            return {1} if then == "unstorable" else [os.getpid(), context.task_result.worker_ids]

        @task(runner="process")
        async def count():
            return await Note.objects.filter(text="none").acount()

        def hear(task_result, **_):
            Note.objects.create(text=f"{task_result.args} {task_result.status}")

        signals.task_finished.connect(hear)
    """
    cases = """
        import os
        from django.test import TransactionTestCase
        from shop import tasks
        from shop.models import Note
        from shop.queue import app
        from trioqueue import testing

        class Children(TransactionTestCase):
            def test_each_ending(self):
                results = [tasks.work.enqueue(then) for then in ("die", "fail", "unstorable")]
                results.append(tasks.count.enqueue())
                testing.sync.drain(app, raise_failures=False)
                for result in results:
                    result.refresh()
                died, failed, unstorable, counted = results
                pid, workers = died.return_value
                assert (pid != os.getpid(), workers, died.attempts) == (True, died.worker_ids, 2)
                assert [error.exception_class for error in failed.errors] == [Note.DoesNotExist]
                assert [error.exception_class for error in unstorable.errors] == [TypeError]
                assert counted.return_value == 0
                assert set(Note.objects.values_list("text", flat=True)) == {
                    "die 1", "die 2", "fail 1", "unstorable 1", "[] SUCCESSFUL",
                    "['die'] SUCCESSFUL", "['fail'] FAILED", "['unstorable'] FAILED",
                }
    """
    project.write({"settings.py": SETTINGS, "shop/tasks.py": tasks, "shop/cases.py": cases})
    project.run_cases()


@needs_django_6
def test_tasks_are_defined_and_checked_with_no_database(project):
    project.copy("portable")
    project.write({"settings.py": SETTINGS})
    project.write({"settings.py": "DATABASES['default']['NAME'] = 'missing'"})
    project.write({"shop/tasks.py": "@task\ndef typed(n: ForCheckersAlone) -> NorThis: ..."})
    assert "no issues" in project.manage("check").lines[0]
    project.write({"settings.py": "INSTALLED_APPS.pop()", "shop/models.py": "import shop.tasks"})
    assert "(trioqueue.E002)" in project.manage("check", status=1).log


@pytest.mark.skipif(django.VERSION >= (6, 0), reason="is about Django 5.2")
def test_an_older_django_is_named():
    with pytest.raises(ImportError, match=r"came with Django 6, and this is 5\.2"):
        from trioqueue.integrations.django import TaskBackend  # noqa: F401
