import os
from pathlib import Path

import pytest
import trio
from psycopg.conninfo import conninfo_to_dict

import trioqueue
from support.processes import Process, free_ports, program
from support.released import install_release

pytest.register_assert_rewrite("deployment", "schema_objects")

from deployment import Deployment  # noqa: E402
from schema_objects import describe  # noqa: E402


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return install_release(tmp_path_factory.mktemp("released"))


@pytest.fixture
def deployment(released, database_url, schema, tmp_path, reaped):
    return Deployment(released, database_url, schema, tmp_path, reaped)


@pytest.fixture
def fresh(own_database, schema):
    """The objects of a schema that this checkout has set up, under the same name elsewhere."""
    trio.run(trioqueue.App(own_database, schema=schema).migrate)
    return describe(own_database, schema)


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
