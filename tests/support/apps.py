"""Small things that most tests of a real app need."""

import copyreg
import functools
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


class _MadeKind(type):
    """Such a class has no name to be imported by, so a child process makes it again."""


copyreg.pickle(_MadeKind, lambda cls: (cls.make_again, ()))


def kind(name="work", **options):
    """A new kind with one field, `n`, and these options."""
    make_again = functools.partial(kind, name, plugins=options.get("plugins", ()))
    base = _MadeKind("Base", (), {"make_again": staticmethod(make_again)})
    fields = {"n": attrs.field(default=0, type=int)}
    return trioqueue.job(name, **options)(attrs.make_class("Args", fields, (base,), frozen=True))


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


async def rows_read(url, schema):
    """From the tables of jobs and keys, by sessions that took the schema as their name."""
    sessions = "select pid from pg_stat_activity where application_name = %s"
    await until(lambda: not sql(url, sessions, [schema]))  # each reports its statistics as it ends
    return sql(
        url,
        "select sum(seq_tup_read + idx_tup_fetch) from pg_stat_user_tables"
        " where schemaname = %s and relname in ('job', 'finished_job', 'key_state')",
        [schema],
    )[0][0]
