import asyncio
from contextlib import closing

import psycopg
import pytest
import sqlalchemy
from producers import make_engine, set_up_django
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as alchemy

import trioqueue
from support.apps import Work


def test_things_near_a_connection_say_what_to_pass_instead(app, database_url):
    engine = make_engine(sqlalchemy.create_engine, "psycopg", database_url)
    with psycopg.connect(database_url) as conn, engine.connect() as other:
        for wrong, remedy in [
            (engine, "engine.begin"),
            (orm.sessionmaker(engine), "a session that it has made"),
            (orm.Session(), "bind_arguments"),
            (other.begin(), "that the transaction is on"),
            (conn.cursor(), "cursor.connection"),
            (app.transaction(), r"async with app.transaction\(\) as conn"),
            ("postgresql://me:secret@host/name", "not of type str; pass a connection"),
        ]:
            with pytest.raises(trioqueue.UsageError, match=remedy) as caught:
                app.sync.insert(Work(), conn=wrong)
            assert "secret" not in str(caught.value)


def test_a_connection_to_another_database_system_is_refused(app, database_url):
    from django.db import connections

    set_up_django(database_url)
    engine = sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool)
    with engine.connect() as conn:
        for wrong in (conn, connections["sqlite"]):
            with pytest.raises(trioqueue.UsageError, match="leads to sqlite"):
                app.sync.insert(Work(), conn=wrong)


async def test_an_asyncio_session_on_trio_names_the_asyncio_runner(app):
    with pytest.raises(trioqueue.UsageError, match='runner="asyncio"'):
        await app.insert(Work(), conn=alchemy.AsyncSession())


def test_a_psycopg_pipeline_is_a_fine_connection(app, database_url):
    assert app.sync.jobs.count() == 0
    with closing(psycopg.connect(database_url)) as conn, conn.pipeline():
        job = app.sync.insert(Work(), conn=conn)
        assert app.sync.jobs.count() == 0
        conn.commit()
    assert [found.id for found in app.sync.jobs.list()] == [job.id]


def test_an_orm_event_of_an_async_session_can_use_the_blocking_face(app, database_url):
    async def main():
        engine = make_engine(alchemy.create_async_engine, "asyncpg", database_url)
        async with app.connect(), alchemy.AsyncSession(engine) as session:
            await session.run_sync(lambda blocking: app.sync.insert(Work(), conn=blocking))
            assert await app.jobs.count() == 0
            await session.commit()
            assert await app.jobs.count() == 1

    asyncio.run(main())
