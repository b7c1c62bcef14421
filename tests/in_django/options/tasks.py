"""Tasks with trioqueue's options, for `cases.py`."""

import asyncio

from django.tasks import task
from shop.models import Note
from shop.queue import app

import trioqueue


@task(takes_context=True, retry=lambda job: 0, retry_on=(OSError,), tags=["flaky"])
def flaky(context, errors):
    if context.attempt <= len(errors):
        raise {"OSError": OSError, "KeyError": KeyError}[errors[context.attempt - 1]]
    return [error.exception_class_path for error in context.task_result.errors]


@task(max_attempts=3)
def unstorable(what):
    Note.objects.create(text=what)
    return {"set": {1}, "nan": float("nan"), "nul": "\0", "large": "x" * 2**25}[what]


@task(timeout=0.05)
async def hang():
    await asyncio.Event().wait()


@task(takes_context=True, unique=trioqueue.Unique(fields=["user", "full"]), key="user")
def refresh(context, user, full=False, note=""):
    return note


@task(aliases=["shop.old.add"], priority=9, queue_name="mail")
def add(a, b):
    return a + b


@task
def find():
    Note.objects.get()


@task
def snooze():
    raise trioqueue.Snooze(3600)


@task(backend="patient")
def fail():
    raise OSError


app.periodic("hourly", 3600, add.args(1, b=2))
