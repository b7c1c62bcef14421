"""Poolers, TLS, several hosts, few privileges, and the oldest and newest PostgreSQL."""

import datetime
import ipaddress
import logging
from contextlib import closing

import psycopg
import pytest
import trio
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from tour import take_tour

import trioqueue
from support.apps import Work, finish, sql, until
from support.postgres import PrivatePostgres
from support.processes import TESTS
from support.proxy import Proxy

strictly = pytest.mark.usefixtures("_no_statement_fails")


@pytest.fixture
def _no_statement_fails(caplog):
    """The engine tries again in silence, which could hide a statement that never works."""
    yield
    logged = [record.getMessage() for record in caplog.get_records("call")]
    assert not [line for line in logged if "database failed" in line]


@strictly
async def test_everything_works_behind_pgbouncer_and_nothing_is_left_listening(
    pgbouncer, schema, caplog
):
    caplog.set_level(logging.INFO)
    assert not (await take_tour(pgbouncer, schema=schema))["listen"]
    assert "found by polling" in caplog.text
    with psycopg.connect(pgbouncer) as one, psycopg.connect(pgbouncer) as other:
        for conn in one, other:
            channels = conn.execute("select pg_listening_channels()").fetchall()
            assert all(name.endswith("_probe") for (name,) in channels)


async def test_listen_url_goes_round_the_pooler(pgbouncer, make_app, database_url):
    app = make_app(pgbouncer, listen_url=database_url, poll_interval=600)
    app.handler(Work)(lambda job: None)
    async with app.running(signals=False):
        for n in range(3):
            await trio.sleep(0.5)  # past the looks that follow a wake-up
            assert (await finish(app, Work(n))).state == "completed"


def self_signed():
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    day, address = datetime.timedelta(days=1), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return certificate.public_bytes(pem), key.private_bytes(pem, form, serialization.NoEncryption())


@pytest.fixture
def _needs_tls(private_postgres):
    if sql(private_postgres.url, "show ssl_library") == [("",)]:
        pytest.skip("this PostgreSQL was built without TLS")


@strictly
@pytest.mark.usefixtures("_needs_tls")
async def test_tls_with_a_password(private_postgres, tmp_path):
    certificate, key = self_signed()
    (tmp_path / "root.crt").write_bytes(certificate)
    sql(private_postgres.url, "create role shop login superuser password 'p@ss/w0rd'")
    private_postgres.add_file("server.crt", certificate)
    private_postgres.add_file("server.key", key)
    private_postgres.add_file("pg_hba.conf", b"hostssl all all 127.0.0.1/32 scram-sha-256\n")
    port = private_postgres.restart_on_loopback(ssl="on")
    url = f"postgresql://shop:p%40ss%2Fw0rd@127.0.0.1:{port}/postgres"
    url += f"?sslmode=verify-full&sslrootcert={tmp_path}/root.crt&channel_binding=require"
    assert (await take_tour(url))["listen"]

    # Larger than a TLS record and the socket's buffers, in both directions.
    async with trioqueue.App(url).connect() as app:
        job = await app.insert(trioqueue.untyped("large")(text="x" * 8_000_000))
        assert len((await app.jobs.get(job.id)).args["text"]) == 8_000_000

    with pytest.raises(trioqueue.DatabaseUnavailable, match="password authentication") as error:
        await trioqueue.App(url.replace("w0rd", "wr0ng")).serve(signals=False)
    assert "wr0ng" not in repr(error.value)


async def test_a_multi_host_url_follows_the_primary(private_postgres, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replica")
    with (
        closing(PrivatePostgres(folder, replica_of=private_postgres)) as replica,
        closing(Proxy(replica.url)) as first,
        closing(Proxy(private_postgres.url)) as second,
    ):
        private_postgres.wait_for_its_replica()
        hosts = f"127.0.0.1:{first.port},127.0.0.1:{second.port}"
        app, ran = trioqueue.App(f"postgresql://postgres@{hosts}/postgres"), []
        promoted = trio.Event()

        @app.handler(Work)
        async def work(job):
            ran.append(job.args.n)
            await promoted.wait()

        async with app.running(signals=False):
            before = await app.insert(Work(1))
            await until(lambda: ran)
            await trio.to_thread.run_sync(private_postgres.crash)
            await trio.to_thread.run_sync(replica.promote)
            promoted.set()
            assert (await app.jobs.wait(before.id, 30)).state == "completed"
            assert (await finish(app, Work(2))).state == "completed"
        assert ran == [1, 2]


@strictly
async def test_the_grants_in_the_manual_are_enough(own_database, database_url, schema):
    manual = (TESTS.parent / "docs/database.md").read_text()
    grants = manual.partition("```sql\n")[2].partition("```")[0].replace("shop", schema)
    await trioqueue.App(own_database).migrate()
    sql(own_database, f"create role {schema} login; {grants}")
    url = own_database.replace("postgres@", f"{schema}@")
    found = await take_tour(url, migrate=False)
    assert all(found[check] for check in ("schema", "listen", "vacuum"))
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        sql(url, "create table trioqueue.extra ()")


@strictly
async def test_the_oldest_and_the_newest_postgresql(version, tmp_path):
    with closing(PrivatePostgres(tmp_path, {})) as server:
        assert sql(server.url, "show server_version")[0][0].startswith(f"{version}.")
        found = await take_tour(server.url)
    assert all(found[check] for check in ("connection", "schema", "listen", "clock", "vacuum"))


KEEPALIVES = """
    select current_setting('tcp_keepalives_idle'), current_setting('tcp_keepalives_interval'),
           current_setting('tcp_keepalives_count')
"""


@pytest.mark.parametrize(("options", "idle"), [("", "15"), ("?keepalives_idle=40", "40")])
async def test_the_server_watches_for_a_vanished_client_too(private_postgres, options, idle):
    port = private_postgres.restart_on_loopback()
    app = trioqueue.App(f"postgresql://postgres@127.0.0.1:{port}/postgres{options}")
    async with app.connect(), app.connection() as conn:
        assert await (await conn.execute(KEEPALIVES)).fetchone() == (idle, "5", "3")


@strictly
async def test_connections_that_the_server_closes_as_idle_are_no_outage(make_app, database_url):
    # Longer than the listener's pings are apart.
    app = make_app(f"{database_url}&options=-cidle_session_timeout%3D5s")
    app.handler(Work)(lambda job: None)
    saving = "select pid from pg_stat_activity where query like %s and pid <> pg_backend_pid()"
    saves = [f"%{app.settings.schema}%save_outcomes%"]
    async with app.running(signals=False):
        await finish(app, Work(1))
        assert sql(database_url, saving, saves)
        await until(lambda: not sql(database_url, saving, saves))
        assert (await finish(app, Work(2))).state == "completed"


async def test_a_transaction_with_many_queues_wakes_each_but_takes_few_locks(app, database_url):
    queues = [f"tenant{n}" for n in range(3000)]
    held = "select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()"
    with psycopg.connect(database_url, autocommit=True) as listener:
        listener.execute(f"listen {app._client.database.sql.channel}")
        async with app.connect(), app.transaction() as conn:
            for queue in queues[:100]:
                await app.insert(Work(), queue=queue, conn=conn)
            jobs = [trioqueue.Insert(Work(), queue=queue) for queue in queues[100:]]
            await app.insert_many(jobs, conn=conn)
            assert await (await conn.execute(held)).fetchone() == (32,)
        notices = listener.notifies(timeout=30, stop_after=len(queues))
        assert {notice.payload for notice in notices} == {f"queue {queue}" for queue in queues}
