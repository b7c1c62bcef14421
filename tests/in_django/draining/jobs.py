"""The handlers of the project that `test_draining.py` writes. Each job calls one action."""

import contextlib
from dataclasses import dataclass

from shop.models import Note
from shop.queue import app

import trioqueue

actions = {}


@trioqueue.job("blocking", max_attempts=2)
@dataclass
class Blocking:
    action: str


@trioqueue.job("on_asyncio", queue="other", timeout=20)
@dataclass
class OnAsyncio:
    action: str


@trioqueue.job("on_trio", timeout=0.05, max_attempts=1)
@dataclass
class OnTrio:
    action: str


@app.handler(Blocking)
def blocking(job):
    return actions[job.args.action](job)


@app.function(runner="process")
def count_notes() -> int:
    return Note.objects.count()


async def awaiting(job):
    return await actions[job.args.action](job)


app.handler(OnAsyncio)(awaiting)
app.handler(OnTrio, runner="trio")(awaiting)
app.periodic("hourly", 3600, Blocking("tick"))
news = app.topic("news", Blocking)


@news.subscribe("reader")
def read(message):
    return actions[message.data.action](message)


@app.resource
@contextlib.asynccontextmanager
async def client():
    yield "open"
