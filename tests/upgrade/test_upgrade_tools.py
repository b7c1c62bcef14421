"""The same upgrade through a pooler, psql and Alembic, and on the oldest and newest PostgreSQL."""

import shutil
from contextlib import closing

import alembic.command
import alembic.config
import pytest
import trio
from deployment import old_fleet_at_work
from psycopg.conninfo import conninfo_to_dict
from schema_objects import assert_same_but_for_old_code, describe
from sqlalchemy import URL

from support.postgres import PrivatePostgres
from support.processes import TESTS, Process, program, python
from support.released import RELEASED_VERSION


def test_an_upgrade_works_through_pgbouncer(pgbouncer, deployment):
    with old_fleet_at_work(deployment, url=pgbouncer, poll_interval=0.1):
        deployment.upgrade(pgbouncer)


def test_an_upgrade_works_on_the_oldest_and_the_newest_postgresql(
    version, deployment, tmp_path_factory
):
    with closing(PrivatePostgres(tmp_path_factory.mktemp("server"))) as server:
        deployment.url = server.url
        assert deployment.sql("show server_version")[0][0].startswith(f"{version}.")
        with old_fleet_at_work(deployment):
            deployment.upgrade()
        for node in deployment.nodes:
            node.stop()


def test_psql_runs_the_printed_upgrade(deployment, fresh, tmp_path, reaped):
    psql = [program("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", deployment.url]
    printed = deployment.command("migrate", "--sql", "--from", RELEASED_VERSION)
    assert printed.wait() == 0
    script = tmp_path / "upgrade.sql"
    script.write_text("\n".join(printed.lines), "utf-8")
    with old_fleet_at_work(deployment):
        old = describe(deployment.url, deployment.schema)
        assert reaped(Process([*psql, "-f", script])).wait() == 0
    assert_same_but_for_old_code(describe(deployment.url, deployment.schema), fresh, old)


@pytest.mark.parametrize("from_version", [0, RELEASED_VERSION], ids=["set-up", "upgrade"])
@pytest.mark.parametrize(("driver", "template"), [("asyncpg", "async"), ("psycopg", "generic")])
def test_the_manuals_alembic_revision(
    deployment, app, fresh, tmp_path, reaped, driver, template, from_version
):
    server = conninfo_to_dict(deployment.url)
    url = URL.create(f"postgresql+{driver}", server["user"], database=server["dbname"])
    url = f"{url}?host={server['host']}&port={server['port']}"
    settings = tmp_path / "alembic.ini"
    alembic.command.init(alembic.config.Config(settings), str(tmp_path / "migrations"), template)
    settings.write_text(settings.read_text().replace("driver://user:pass@localhost/dbname", url))
    revision = tmp_path / "migrations/versions/trioqueue_2.py"
    shutil.copy(TESTS.parent / "docs/examples/alembic" / revision.name, revision)
    revision.with_suffix(".sql").write_text(app.migration_sql(from_version), "utf-8")

    old = {}
    if from_version:
        deployment.set_up_old_schema()
        old = describe(deployment.url, deployment.schema)
    try:
        assert reaped(python("-m", "alembic", "upgrade", "head", cwd=tmp_path)).wait() == 0
        assert deployment.sql("select * from alembic_version") == [("trioqueue_2",)]
    finally:
        deployment.sql("drop table if exists alembic_version")
    assert_same_but_for_old_code(describe(deployment.url, deployment.schema), fresh, old)
    assert trio.run(app.migrate) == []
