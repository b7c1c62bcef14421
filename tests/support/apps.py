"""Small things that most tests of a real app need."""

import inspect

import attrs
import psycopg
import trio

import trioqueue
from trioqueue.store.sql import Sql

PATIENCE = 30


@trioqueue.job("work")
@attrs.frozen
class Work:
    n: int = 0


def kind(name="work", **options):
    """A new kind with one field, `n`, and these options."""
    return trioqueue.job(name, **options)(
        attrs.make_class("Args", {"n": attrs.field(default=0, type=int)}, frozen=True)
    )


def at_once(job):
    """A retry policy."""
    return 0


async def until(condition, patience=PATIENCE):
    """The first true answer of `condition`, for changes that announce themselves to nobody."""
    with trio.fail_after(patience):
        while True:
            answer = condition()
            if answer := await answer if inspect.isawaitable(answer) else answer:
                return answer
            await trio.sleep(0.01)


async def reaches(app, id, state):
    """The job, once it is in `state`."""

    async def check():
        job = await app.jobs.get(id)
        return job if job.state == state else None

    return await until(check)


async def finish(app, args, **options):
    """Insert a job, and return it once it is finished."""
    return await app.jobs.wait((await app.insert(args, **options)).id, PATIENCE)


async def finish_all(app, inserted):
    return [await app.jobs.wait(job.id, PATIENCE) for job in inserted]


def sql(url, query, params=None):
    """Run one statement on a connection of its own."""
    with psycopg.connect(url, autocommit=True) as conn:
        cursor = conn.execute(query, params)
        return cursor.fetchall() if cursor.description else None


def private(schema, name):
    """The full name of one of this release's private SQL functions."""
    return Sql(schema).fill(f"{{schema}}.{name}")
