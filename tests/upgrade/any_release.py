"""The service that old and new processes both run, so it uses only what the release has.

A process reads calls from its standard input, and prints their answers and each attempt.
"""

import base64
import itertools
import json
import logging
import operator
import os
import pickle
import random
import sys
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import attrs
import msgspec
import trio

import trioqueue
from trioqueue import Queue, Rate, Unique

# Random, so that compression cannot make it small.
LARGE = base64.b64encode(random.Random(0).randbytes(60_000)).decode()
TICK = 0.2
FAR_AHEAD = datetime(2100, 1, 1, tzinfo=UTC)

QUEUES = {
    "limited": Queue(global_limit=2, key_limit=1),
    "rated": Queue(rate=Rate(3, per=3600), key_rate=Rate(2, per=3600)),
    "ordered": Queue(ordered=True),
    "stored": Queue(),
    "paused": Queue(),
}


@trioqueue.job("task", timeout=None, retry=lambda job: 3600)
@attrs.frozen
class Task:
    """Its result is the length of `text`, plus the results of its dependencies."""

    n: int = 0
    text: str = ""
    price: Decimal = Decimal("9.90")
    seconds: float = 0.0
    # It does not end until a file of this name exists.
    gate: str = ""
    # "fail" or "snooze" the first time, "cancel" itself, or "complete" in a transaction.
    act: str = ""
    has_step: bool = False


@trioqueue.job("until_started", unique=Unique())
@attrs.frozen
class UntilStarted(Task):
    """Unique in the default way."""


@trioqueue.job("until_finished", unique=Unique(running=True))
@attrs.frozen
class UntilFinished(Task):
    """Unique while it runs too."""


@trioqueue.job("by_field", unique=Unique(fields=["n"]))
@attrs.frozen
class ByField(Task):
    """Unique by `n` alone."""


# No test runs across the end of so long a period.
@trioqueue.job("by_period", unique=Unique(period=timedelta(days=36_500)))
@attrs.frozen
class ByPeriod(Task):
    """Unique even when it is finished."""


@trioqueue.job("tick")
@attrs.frozen
class Tick(Task):
    """`n` counts the ticks since 1970."""


@attrs.frozen
class Note(Task):
    """A message, whose key is its sender."""

    sender: str = "stored"


UNIQUE_KINDS = [UntilStarted, UntilFinished, ByField, ByPeriod]


def report(*fields):
    os.write(1, json.dumps(fields).encode() + b"\n")


async def work(job):
    args, serial = job.args, time.monotonic_ns()
    report("start", serial, time.monotonic(), job.id, job.kind, job.queue, job.key, args.n)
    try:
        if args.has_step:
            await job.step("pid", os.getpid)
        await trio.sleep(args.seconds)
        while args.gate and not await trio.Path(args.gate).exists():  # noqa: ASYNC110
            await trio.sleep(0.02)
        result = len(args.text) + sum(each.result for each in await job.dependencies())
        match args.act:
            case "fail" if not job.errors:
                raise ValueError("a planned failure")
            case "snooze":
                raise trioqueue.Snooze(3600)
            case "cancel":
                raise trioqueue.CancelJob("a planned cancellation")
            case "complete":
                async with job.app.transaction() as conn:
                    await job.complete(conn, result)
        return result
    finally:
        report("end", serial, time.monotonic())


class Service:
    """Its methods, and those of `app`, are what a test can call in a process."""

    def __init__(self, ticks, settings):
        self.app = app = trioqueue.App(queues=QUEUES, **settings)
        self.notes = app.topic("notes", Note, key="sender")
        self.letters = app.topic("letters", Note)
        self._producing = trio.Lock()
        self._produced, self._is_stopping = [], False
        for kind in Task, Tick, *UNIQUE_KINDS:
            app.handler(kind)(work)

        async def receive(message):
            return await work(message.job)

        self.notes.subscribe("reader")(receive)
        self.letters.subscribe("reader", max_attempts=1)(receive)
        app.periodic("leap", "30 2 29 2 *", Task(), timezone="Europe/Paris", queue="stored")
        if ticks:
            app.periodic("tick", TICK, lambda at: Tick(round(at.timestamp() / TICK)))

    async def store_everything(self):
        """Leaves jobs of every sort, in every state, that stay as they are. Returns their ids."""
        app, ids = self.app, {}

        async def store(name, args, state, **options):
            ids[name] = (await app.insert(args, **{"queue": "stored", **options})).id
            await self.reach(ids[name], state)

        labels = {"tags": ["a", "ü"], "metadata": {"z": 1, "a": [1.5]}, "key": "k", "priority": -3}
        await app.queues.pause("paused")
        await store("completed", Task(text="é'\\\"", has_step=True), "completed", **labels)
        await store("large completed", Task(text=LARGE, act="complete"), "completed")
        await store("discarded", Task(act="fail", has_step=True), "discarded", max_attempts=1)
        await store("cancelled", Task(act="cancel"), "cancelled")
        await store("retryable", Task(act="fail", has_step=True), "retryable")
        await store("snoozed", Task(act="snooze"), "scheduled")
        await store("scheduled", Task(text="later"), "scheduled", run_at=FAR_AHEAD, **labels)
        await store("running", Task(gate="stored"), "running")
        await store("large available", Task(text=LARGE), "available", queue="paused")
        parents = [ids["completed"], ids["large available"]]
        await store("pending", Task(), "pending", after=parents)
        await store("orphan", Task(), "cancelled", after=[ids["cancelled"]])
        await store("period over", ByPeriod(-2), "completed")
        for kind in UNIQUE_KINDS:
            await store(kind.__name__, kind(-1), "available", queue="paused")
        for n in range(3):
            await store(f"rated {n}", Task(n), "completed", queue="rated", key=str(n))
        await store("over the rate", Task(), "available", queue="rated")
        await store("first in order", Task(), "scheduled", queue="ordered", key="k", delay=3600)
        await store("next in order", Task(), "available", queue="ordered", key="k")
        ids["fired"] = (await app.schedules.fire("leap")).id
        await self.reach(ids["fired"], "completed")
        await self.letters.publish(Note(act="fail"), attributes={"source": "web"})
        [letter] = await app.jobs.list(queue="reader@letters")
        ids["dead letter"] = letter.id
        await self.reach(letter.id, "discarded")
        return ids

    async def read_everything(self, last_id):
        """All that the API shows of what `store_everything` left, but for what time changes."""
        app = self.app
        jobs, stats = await app.jobs.list(up_to=last_id), await app.queues.stats()
        return {
            "jobs": jobs,
            "steps": [await app.jobs.steps(job.id) for job in jobs],
            "dependencies": [await app.jobs.dependencies(job.id) for job in jobs],
            "dependants": [await app.jobs.dependants(job.id) for job in jobs],
            "dead letters": await self.letters.dead_letters("reader"),
            "subscriptions": await app.topics.subscriptions(),
            "schedules": [each for each in await app.schedules.list() if each.name == "leap"],
            "queues": [
                attrs.evolve(stats[name], oldest_due_age=None)
                for name in ("stored", "paused", "rated", "ordered")
            ],
        }

    async def reach(self, id, state):
        while (job := await self.app.jobs.get(id)).state != state:  # noqa: ASYNC110
            await trio.sleep(0.01)
        return job

    async def start_producing(self):
        self.nursery.start_soon(self._produce)

    async def stop_producing(self):
        """Returns the ids of the jobs that it inserted, and how many notes it published."""
        self._is_stopping = True
        async with self._producing:
            return [job.id for job in self._produced if not job.duplicate], self._notes

    async def _produce(self):
        app = self.app
        async with self._producing:
            for n in itertools.count():
                async with app.transaction() as conn:
                    parts = [Task(n, has_step=True), Task(n, LARGE, act="complete")]
                    jobs = await app.insert_many(parts, conn=conn)
                    jobs.append(await app.insert(Task(n), after=jobs, conn=conn))
                    await self.notes.publish(Note(n, sender=str(os.getpid())), conn=conn)
                jobs.append(await app.insert(ByPeriod(n)))
                slow = Task(n, seconds=0.01)
                limited = [trioqueue.Insert(slow, key=key) for key in "aabc"]
                jobs += await app.insert_many(limited, queue="limited")
                self._produced += jobs
                self._notes = n + 1
                if self._is_stopping:
                    return
                await trio.sleep(0.1)


def encode(value):
    return base64.b64encode(pickle.dumps(value)).decode()


def decode(text):
    return pickle.loads(base64.b64decode(text))


def plain(value):
    """As JSON has it, which is the same whichever release's classes it was made of."""
    return json.loads(msgspec.json.encode(value))


async def answer_calls(service):
    async with trio.open_nursery() as service.nursery:
        report("ready", trioqueue.__file__)
        while line := await trio.to_thread.run_sync(sys.stdin.readline):
            name, args, options = decode(line)
            report("answer", plain(await operator.attrgetter(name)(service)(*args, **options)))
        service.nursery.cancel_scope.cancel()


async def serve(works, ticks, declare, settings):
    service = Service(ticks, settings)
    if declare:
        declare(service.app)
    async with service.app.running(signals=False) if works else service.app.connect():
        await answer_calls(service)


def main():
    logging.basicConfig(format="%(levelname)s %(message)s")
    trio.run(serve, *decode(sys.argv[1]))
