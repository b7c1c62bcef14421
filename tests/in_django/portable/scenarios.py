"""Uses the configured backend, and prints what it saw, as JSON that leaves out ids and times."""

import json
import pickle
import sys
from collections import defaultdict
from datetime import datetime, timedelta

import django
import trio
from asgiref.sync import async_to_sync
from django.conf import settings
from django.core.management import call_command
from django.db import transaction
from django.tasks import default_task_backend, signals
from django.utils import timezone
from shop import elsewhere, tasks
from shop.models import Note
from shop.queue import app

from trioqueue import testing

ENQUEUES = {
    "nothing": tasks.nothing.enqueue,
    "arguments": lambda: tasks.echo.enqueue(1, "é", None, (2.5, [True]), task={"a": b"b"}),
    "declared options": tasks.urgent.enqueue,
    "using": tasks.nothing.using(priority=-100, queue_name="mail").enqueue,
    "another alias": tasks.nothing.using(backend="second").enqueue,
    "context": lambda: tasks.introspect.using(priority=3).enqueue("extra"),
    "async": lambda: tasks.count_notes.enqueue("async"),
    "aenqueue": lambda: async_to_sync(tasks.echo.aenqueue)(1, b=2),
    "async failure": tasks.fail_later.enqueue,
    "wrong arguments": lambda: tasks.nothing.enqueue(1),
    "exit": tasks.leave.enqueue,
    "unstorable": tasks.unstorable.enqueue,
    "unusual name": tasks.größe.enqueue,
    "elsewhere": lambda: elsewhere.double.enqueue(2),
    "elsewhere, async": lambda: elsewhere.triple.enqueue(n=2),
    **{f"{name} error": lambda name=name: tasks.fail.enqueue(name) for name in tasks.ERRORS},
}
if django.VERSION >= (6, 1):
    ENQUEUES["pickled"] = pickle.loads(pickle.dumps(tasks.urgent.using(priority=7))).enqueue
MISTAKES = {
    "set": lambda: tasks.echo.enqueue({1}),
    "time": lambda: tasks.echo.enqueue(at=timezone.now()),
    "bytes": lambda: tasks.echo.enqueue(b"\xff"),
    "queue": lambda: tasks.echo.using(queue_name="unknown"),
    "priority": lambda: tasks.echo.using(priority=101),
    "fraction": lambda: tasks.echo.using(priority=1.5),
}
heard = defaultdict(list)


def hear(signal, task_result, **_):
    [name] = [name for name, value in vars(signals).items() if value is signal]
    raised = sys.exc_info()[0]
    heard[task_result.id].append([name, raised and raised.__name__, describe(task_result)])


def answer(call):
    try:
        return call()
    except Exception as error:
        return f"raises {type(error).__name__}"


def describe(result):
    task = result.task
    times = [result.enqueued_at, result.started_at, result.last_attempted_at, result.finished_at]
    seen = {
        "task": [task.module_path, task.priority, task.queue_name, task.backend, result.backend],
        "is deferred": task.run_after is not None,
        "call": [result.args, result.kwargs],
        "status": [result.status, result.is_finished, result.attempts],
        "value": answer(lambda: result.return_value),
        "errors": [
            [error.exception_class_path, "planned" in error.traceback] for error in result.errors
        ],
        "are recent": [at and abs(at - timezone.now()) < timedelta(minutes=10) for at in times],
        "has ids": [isinstance(id, str) and len(id) < 64 for id in [result.id, *result.worker_ids]],
    }
    return json.loads(json.dumps(seen).replace(json.dumps(result.id), '"its id"'))


def work():
    async def drain():
        async with app.running(signals=False):
            await testing.drain(app, raise_failures=False)

    backend = settings.TASKS["default"]["BACKEND"]
    if backend.startswith("trioqueue"):
        trio.run(drain)
    elif backend.startswith("django_tasks_db"):
        for alias in settings.TASKS:
            options = ["--batch", "--no-startup-delay", "--queue-name=*", f"--backend={alias}"]
            call_command("db_worker", *options, verbosity=0)


def on_any_backend():
    results = {name: enqueue() for name, enqueue in ENQUEUES.items()}
    work()
    if default_task_backend.supports_get_result:
        for result in results.values():
            result.refresh()
    seen = {name: [describe(each), heard[each.id]] for name, each in results.items()}
    return seen | {f"bad {name}": answer(call) for name, call in MISTAKES.items()}


def on_a_stored_backend():
    now, get = timezone.now(), default_task_backend.get_result
    later = tasks.nothing.using(run_after=now + timedelta(hours=1)).enqueue()
    earlier = tasks.nothing.using(run_after=now - timedelta(minutes=1)).enqueue()
    with transaction.atomic():
        undone = tasks.write.enqueue("undone")
        seen = {"in its transaction": describe(get(undone.id))}
        transaction.set_rollback(True)
    for priority in -5, 100, 0, 20:
        tasks.write.using(priority=priority).enqueue(f"priority {priority}")
    work()
    order = Note.objects.exclude(text="async").order_by("id").values_list("text", flat=True)
    near_miss = later.id[:-1] + "01"[later.id.endswith("0")]
    ids = [undone.id, near_miss, "", "1", "-1", "9" * 40, "1-é", "\0", f"{later.id}\nx", None, 1]
    return seen | {
        "order": list(order),
        "later": [describe(get(later.id)), get(later.id).task.run_after == later.task.run_after],
        "earlier": describe(async_to_sync(tasks.nothing.aget_result)(earlier.id)),
        "naive": answer(lambda: tasks.nothing.using(run_after=datetime.min).name),  # noqa: DTZ901
        "of another task": answer(lambda: tasks.echo.get_result(later.id)),
        "unknown ids": [answer(lambda id=id: get(id)) for id in ids],
        "flags": [
            getattr(default_task_backend, f"supports_{name}")
            for name in ("defer", "async_task", "get_result", "priority")
        ],
    }


def main():
    call_command("migrate", run_syncdb=True, verbosity=0)
    Note.objects.all().delete()
    for signal in signals.task_enqueued, signals.task_started, signals.task_finished:
        signal.connect(hear)
    seen = {"any": on_any_backend()}
    if default_task_backend.supports_get_result:
        seen["stored"] = on_a_stored_backend()
    print(json.dumps(seen))
