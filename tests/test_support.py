"""The fault injectors really inject their faults; tests that rely on them prove nothing if not."""

import select

import psycopg
import pytest


def connect(url):
    return psycopg.connect(url, autocommit=True)


def answers_within(conn, seconds):
    return bool(select.select([conn], [], [], seconds)[0])


def test_proxy_cuts_refuses_and_restores(proxy):
    with connect(proxy.url) as conn:
        proxy.refuse()
        with pytest.raises(psycopg.OperationalError):
            connect(proxy.url)
        conn.execute("select 1")
        proxy.cut()
        with pytest.raises(psycopg.OperationalError):
            conn.execute("select 1")
    proxy.restore()
    connect(proxy.url).close()


def test_proxy_freezes_only_matching_connections_until_thawed(proxy):
    with connect(proxy.url) as listener, connect(proxy.url) as other:
        listener.execute("listen news")
        proxy.freeze(b"listen news")
        other.execute("notify news")
        assert not answers_within(listener, 0.2)
        proxy.thaw()
        assert answers_within(listener, 30)


@pytest.mark.parametrize("prepare", [False, True])
def test_statement_commits_though_proxy_drops_its_reply(proxy, database_url, schema, prepare):
    with connect(database_url) as direct, connect(proxy.url) as conn:
        direct.execute(f"create schema {schema} create table seen (n int)")
        insert = f"insert into {schema}.seen values (%s)"
        conn.execute(insert, [1], prepare=prepare)
        dropped = proxy.drop_reply(b"insert into")
        conn.execute("select 1")
        with pytest.raises(psycopg.OperationalError):
            conn.execute(insert, [2], prepare=prepare)
        assert dropped.wait(30)
        assert direct.execute(f"select n from {schema}.seen").fetchall() == [(1,), (2,)]


@pytest.mark.parametrize("ending", ["stop", "crash"])
def test_private_server_comes_back_at_its_url_with_its_data(private_postgres, ending):
    with connect(private_postgres.url) as conn:
        conn.execute("create table kept as select 7 as n")
    getattr(private_postgres, ending)()
    with pytest.raises(psycopg.OperationalError):
        connect(private_postgres.url)
    private_postgres.start()
    with connect(private_postgres.url) as conn:
        assert conn.execute("select n from kept").fetchall() == [(7,)]
