import compileall
import os
import shutil
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

import hypothesis
import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

import trioqueue
from support.apps import sql
from support.fleet import Fleet
from support.postgres import TEST_SETTINGS, PrivatePostgres
from support.processes import Process, free_ports, program, wait_until
from support.proxy import Proxy
from trioqueue.store.embedded import start_embedded

OTHERS_AT_WORK = """
    select count(*) from pg_stat_activity
    where backend_type = 'client backend' and state = 'active' and pid <> pg_backend_pid()
      and datname = current_database() and wait_event is distinct from 'ClientRead'
"""

hypothesis.settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("quick")


def pytest_sessionstart(session):
    """Or, where PYTHONDONTWRITEBYTECODE is set, each process of each test compiles these again."""
    if not hasattr(session.config, "workerinput"):  # xdist's workers start after this
        for folder in "trioqueue", "benchmarks", "tests/support":
            compileall.compile_dir(session.config.rootpath / folder, quiet=2)


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("TRIOQUEUE_") or name in ("DATABASE_URL", "PORT"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def database_server(tmp_path_factory):
    """The server that tests share: one for each xdist worker."""
    server = start_embedded(tmp_path_factory.mktemp("database"), settings=TEST_SETTINGS)
    yield server
    server.release()
    shutil.rmtree(server.folder)


@pytest.fixture(scope="session")
def database_url(database_server):
    return database_server.url


@pytest.fixture
def schema(database_url):
    """The name of a schema that does not exist yet. It is dropped after the test."""
    name = f"test_{uuid.uuid4().hex[:16]}"
    yield name
    with psycopg.connect(database_url, autocommit=True) as conn:
        # The last statement of a killed process could deadlock with the drop.
        wait_until(lambda: conn.execute(OTHERS_AT_WORK).fetchone() == (0,))
        # A transaction that the test left open fails it here, instead of hanging the suite.
        conn.execute("set lock_timeout = '20s'")
        conn.execute(f"drop schema if exists {name} cascade")


@pytest.fixture
def make_app(database_url, schema):
    """Makes apps that share this test's schema. Takes the arguments of `App`."""
    apps = []

    def make(database=database_url, **arguments):
        apps.append(trioqueue.App(database, **{"schema": schema, **arguments}))
        return apps[-1]

    yield make
    for app in apps:
        app.sync.close()


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def fleet(database_url, schema):
    with Fleet(database_url, schema) as fleet:
        yield fleet


@pytest.fixture
def proxy(database_url, schema):
    """A breakable way to the shared server. It closes before `schema` is dropped."""
    with closing(Proxy(database_url)) as proxy:
        yield proxy


@pytest.fixture
def private_postgres(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private-database")
    with closing(PrivatePostgres(folder)) as server:
        yield server
    shutil.rmtree(folder)


@pytest.fixture
def reaped(schema):
    """Takes a process, and returns it. It is gone before the schema, and its output is shown."""
    with ExitStack() as stack:

        def reap(process):
            stack.callback(print, process)
            return stack.enter_context(process)

        yield reap


@pytest.fixture
def redis_port(tmp_path, reaped):
    [port] = free_ports(1)
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    reaped(Process(command, cwd=tmp_path)).expect("Ready to accept")
    return port


@pytest.fixture
def own_database(database_url):
    """The URL of an empty database, for programs that keep tables in `public`."""
    name = f"test_{uuid.uuid4().hex[:16]}"
    sql(database_url, f"create database {name}")
    yield database_url.replace("/postgres?", f"/{name}?")
    sql(database_url, f"drop database {name} with (force)")


@pytest.fixture
def pgbouncer(database_url, schema, tmp_path, reaped):
    """The URL of one in transaction mode, with 2 server connections and no prepared statements."""
    [port], server = free_ports(1), conninfo_to_dict(database_url)
    (tmp_path / "pgbouncer.ini").write_text(
        "[databases]\n"
        f"postgres = host={server['host']} port={server['port']} user=postgres\n"
        "[pgbouncer]\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 2\n"
    )
    user = ["--user", "nobody"] if os.geteuid() == 0 else []
    pooler = reaped(Process([program("pgbouncer"), *user, tmp_path / "pgbouncer.ini"]))
    pooler.expect_log("process up")
    return f"postgresql://postgres@127.0.0.1:{port}/postgres"


@pytest.fixture(params=[14, 18])
def version(request, monkeypatch):
    binaries = Path(program(f"postgres-{request.param}")).resolve().parent
    monkeypatch.setenv("TRIOQUEUE_POSTGRES_BIN", str(binaries))
    return request.param
