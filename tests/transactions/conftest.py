import os

import pytest
import trio

from support.apps import sql
from support.processes import Process, free_ports, program


class Ledger:
    """A table of the user's own, beside the jobs."""

    def __init__(self, url, schema):
        self.url, self.table = url, f"{schema}.ledger"

    def insert(self, n=1):
        return f"insert into {self.table} values ({n})"

    async def write(self, conn, n=1) -> int:
        await conn.execute(self.insert(n))
        return n

    def rows(self):
        return [n for (n,) in sql(self.url, f"select n from {self.table} order by n")]


@pytest.fixture
def ledger(app, database_url, schema):
    trio.run(app.migrate)
    sql(database_url, f"create table {schema}.ledger (n integer)")
    return Ledger(database_url, schema)


@pytest.fixture
def roomy_pgbouncer(pgbouncer, tmp_path, reaped):
    """Another like `pgbouncer`, with enough server connections for several open transactions."""
    [port], ini = free_ports(1), tmp_path / "roomy.ini"
    settings = (tmp_path / "pgbouncer.ini").read_text()
    ini.write_text(f"{settings}listen_port = {port}\ndefault_pool_size = 10\n")
    user = ["--user", "nobody"] if os.geteuid() == 0 else []
    reaped(Process([program("pgbouncer"), *user, ini])).expect_log("process up")
    return f"postgresql://postgres@127.0.0.1:{port}/postgres"


@pytest.fixture(params=["direct", "pgbouncer", "repeatable-read"])
def any_url(request, database_url):
    """Each way of reaching the server that changes how transactions behave."""
    if request.param == "pgbouncer":
        return request.getfixturevalue("roomy_pgbouncer")
    if request.param == "direct":
        return database_url
    return database_url + "&options=-c%20default_transaction_isolation%3Drepeatable%5C%20read"
