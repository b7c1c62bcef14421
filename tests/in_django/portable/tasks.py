"""Tasks that use nothing but Django's own API."""

import asyncio
import sys

from django.tasks import task
from shop.models import Note


class Refused(Exception):
    class Nested(Exception):
        pass


ERRORS = {
    "builtin": lambda: ValueError("planned: one\nOtherError: two"),
    "bare": KeyError,
    "own": lambda: Refused("planned"),
    "nested": Refused.Nested,
    "syntax": lambda: SyntaxError("planned", ("file.py", 1, 1, "else:")),
    "group": lambda: ExceptionGroup("planned", [OSError("only")]),
    "groups": lambda: ExceptionGroup("planned", [OSError("one"), KeyError("two")]),
}


@task
def echo(*args, **kwargs):
    return args, kwargs


@task()
def nothing():
    pass


@task(priority=50, queue_name="mail")
def urgent():
    return "sent"


@task
def write(text):
    Note.objects.create(text=text)


@task
def fail(name):
    raise ERRORS[name]() from OSError("its cause")


@task
def leave():
    sys.exit(3)


@task
def unstorable():
    return {1, 2}


@task(takes_context=True)
def introspect(context, extra):
    result = context.task_result
    return [context.attempt, result.status, result.args, result.task.priority, result.id]


@task
async def count_notes(text):
    await asyncio.sleep(0)
    await Note.objects.acreate(text=text)
    return await Note.objects.filter(text=text).acount()


@task
async def fail_later():
    raise Refused("planned")


@task
def größe():
    return "a name that no kind may have"
