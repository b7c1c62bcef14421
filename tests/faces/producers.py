"""Every kind of `conn=`, on the real libraries, behind one small async interface."""

import asyncio
import inspect
from contextlib import asynccontextmanager, closing

import asyncpg
import attrs
import psycopg
import psycopg2
import psycopg2.extras
import sqlalchemy
import trio
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row, scalar_row
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as alchemy

from trioqueue.bridge.loops import run_without_loop


async def done(result):
    return await result if inspect.isawaitable(result) else result


@attrs.define
class Caller:
    """A connection that is not in autocommit, unless the producer was asked for that."""

    app: object
    conn: object
    blocks: bool
    _execute: object
    _commit: object
    _rollback: object

    async def call(self, owner, method, *args, **options):
        face = owner.sync if self.blocks else owner
        return await done(getattr(face, method)(*args, conn=self.conn, **options))

    async def insert(self, args, **options):
        return await self.call(self.app, "insert", args, **options)

    async def execute(self, sql):
        await done(self._execute(sql))

    async def commit(self):
        await done(self._commit())

    async def rollback(self):
        await done(self._rollback())


def dbapi_caller(app, conn, blocks, execute=None):
    return Caller(app, conn, blocks, execute or conn.execute, conn.commit, conn.rollback)


def by_statements(app, conn):
    """For a connection in autocommit, on which `begin` has been sent."""
    run = conn.execute
    return Caller(app, conn, False, run, lambda: run("commit"), lambda: run("rollback"))


@asynccontextmanager
async def pooled(app, url, autocommit):
    async with app.connect(), app.connection() as conn:
        if not autocommit:
            await conn.execute("begin")
        yield by_statements(app, conn)


def stock_psycopg(**factories):
    @asynccontextmanager
    async def connect(app, url, autocommit):
        with closing(psycopg.connect(url, autocommit=autocommit, **factories)) as conn:
            yield dbapi_caller(app, conn, True)

    return connect


@asynccontextmanager
async def async_psycopg(app, url, autocommit):
    conn = await psycopg.AsyncConnection.connect(url, autocommit=autocommit, row_factory=dict_row)
    async with conn:
        yield dbapi_caller(app, conn, False)


@asynccontextmanager
async def stock_psycopg2(app, url, autocommit):
    with closing(psycopg2.connect(url, cursor_factory=psycopg2.extras.RealDictCursor)) as conn:
        conn.autocommit = autocommit
        yield dbapi_caller(app, conn, True, conn.cursor().execute)


@asynccontextmanager
async def stock_asyncpg(app, url, autocommit):
    async with asyncpg.create_pool(url, min_size=1) as pool, pool.acquire() as conn:
        if not autocommit:
            await conn.execute("begin")
        yield by_statements(app, conn)


def make_engine(create, driver, url, autocommit=False):
    return create(
        url.replace("postgresql://", f"postgresql+{driver}://"),
        poolclass=sqlalchemy.NullPool,
        isolation_level="AUTOCOMMIT" if autocommit else "READ COMMITTED",
    )


def sqlalchemy_over(driver, open_on, blocks):
    @asynccontextmanager
    async def connect(app, url, autocommit):
        create = sqlalchemy.create_engine if blocks else alchemy.create_async_engine
        conn = await done(open_on(make_engine(create, driver, url, autocommit)))
        try:
            yield dbapi_caller(app, conn, blocks, lambda sql: conn.execute(sqlalchemy.text(sql)))
        finally:
            await done(conn.close())

    return connect


def django_database(url):
    """An entry for `DATABASES`."""
    options = conninfo_to_dict(url)
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": options.pop("dbname"),
        "OPTIONS": options,
    }


def set_up_django(url):
    from django import setup
    from django.conf import settings

    if not settings.configured:
        sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
        databases = {"default": django_database(url), "sqlite": sqlite}
        settings.configure(DATABASES=databases, LOGGING_CONFIG=None, TIME_ZONE="UTC")
        setup()


@asynccontextmanager
async def django(app, url, autocommit):
    from django.db import connection, transaction

    set_up_django(url)
    block = transaction.atomic()

    def rollback():
        transaction.set_rollback(True)
        block.__exit__(None, None, None)

    with closing(connection), connection.cursor() as cursor:
        if not autocommit:
            block.__enter__()
        commit = lambda: block.__exit__(None, None, None)  # noqa: E731
        try:
            yield Caller(app, connection, True, cursor.execute, commit, rollback)
        finally:
            if connection.in_atomic_block:
                rollback()


def on_trio(coroutine):
    return trio.run(lambda: coroutine)


def _scoped(engine):
    return orm.scoped_session(orm.sessionmaker(engine))


def _async_scoped(engine):
    return alchemy.async_scoped_session(alchemy.async_sessionmaker(engine), asyncio.current_task)


# By name: what drives the test's coroutine, and how to connect.
PRODUCERS = {
    "pool-trio": (on_trio, pooled),
    "pool-asyncio": (asyncio.run, pooled),
    "psycopg": (run_without_loop, stock_psycopg(row_factory=dict_row)),
    "psycopg-raw-cursor": (
        run_without_loop,
        stock_psycopg(row_factory=scalar_row, cursor_factory=psycopg.RawCursor),
    ),
    "psycopg-async": (asyncio.run, async_psycopg),
    "psycopg2": (run_without_loop, stock_psycopg2),
    "asyncpg": (asyncio.run, stock_asyncpg),
    "django": (run_without_loop, django),
    **{
        f"sqlalchemy-{driver}-{name}": (run_without_loop, sqlalchemy_over(driver, open_on, True))
        for driver, name, open_on in [
            ("psycopg", "connection", sqlalchemy.Engine.connect),
            ("psycopg", "session", orm.Session),
            ("psycopg2", "connection", sqlalchemy.Engine.connect),
            ("psycopg2", "scoped-session", _scoped),
        ]
    },
    **{
        f"sqlalchemy-async-{driver}-{name}": (asyncio.run, sqlalchemy_over(driver, open_on, False))
        for driver, name, open_on in [
            ("psycopg", "connection", alchemy.AsyncEngine.connect),
            ("psycopg", "scoped-session", _async_scoped),
            ("asyncpg", "connection", alchemy.AsyncEngine.connect),
            ("asyncpg", "session", alchemy.AsyncSession),
        ]
    },
}
