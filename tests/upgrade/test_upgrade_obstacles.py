"""Upgrades that are cut short, raced, held up or refused."""

from contextlib import contextmanager

import psycopg
import pytest
import trio
from any_release import Task
from deployment import old_fleet_at_work
from schema_objects import assert_same_but_for_old_code, describe

import trioqueue
from support.apps import sql
from support.processes import wait_until
from support.released import RELEASED_VERSION


@contextmanager
def ends_as_a_fresh_schema(deployment, fresh):
    """For a block that upgrades the schema under a busy old process, which it is given."""
    with old_fleet_at_work(deployment) as old:
        before = describe(deployment.url, deployment.schema)
        yield old
    assert_same_but_for_old_code(describe(deployment.url, deployment.schema), fresh, before)


@contextmanager
def open_transaction(deployment, relation="jobs"):
    """One that has inserted a job and read `relation`. Gives its session's process id."""
    with psycopg.connect(deployment.url) as conn:
        conn.execute(f"select {deployment.schema}.insert_job('task')")
        conn.execute(f"select from {deployment.schema}.{relation} limit 1")
        yield conn.info.backend_pid


async def connect(app):
    async with app.connect():
        return await app.jobs.count()


def test_an_upgrade_that_stops_after_any_statement_can_be_run_again(deployment, app, fresh):
    statements = app.migration_statements(RELEASED_VERSION)
    with (
        ends_as_a_fresh_schema(deployment, fresh) as old,
        psycopg.connect(deployment.url, autocommit=True) as conn,
    ):
        # Each try starts from the top, on what the one before left, and gets one statement further.
        for count in range(1, len(statements)):
            for statement in statements[:count]:
                conn.execute(statement)
            old.finish(old.insert(Task(has_step=True)))
        with pytest.raises(trioqueue.SchemaError, match="run `trioqueue migrate`"):
            trio.run(connect, app)
        deployment.upgrade()
        for statement in statements:
            conn.execute(statement)


def test_an_upgrade_that_is_killed_can_be_run_again(deployment, fresh):
    with ends_as_a_fresh_schema(deployment, fresh) as old:
        with open_transaction(deployment):
            upgrade = deployment.command("migrate")
            upgrade.expect_log("the upgrade is waiting")
            upgrade.kill()
            upgrade.wait()
            old.finish(old.insert(Task()))
        assert deployment.command("migrate", "--check").wait() == 1
        deployment.upgrade()


def test_many_processes_can_upgrade_at_once(deployment, fresh):
    url = f"{deployment.url}&application_name={deployment.schema}"
    sessions = "select 1 from pg_stat_activity where application_name = '{schema}'"
    with ends_as_a_fresh_schema(deployment, fresh):
        # All set off at the same moment.
        with psycopg.connect(deployment.url) as conn:
            conn.execute(f"lock table {deployment.schema}.migration")
            upgrades = [deployment.command("migrate", url=url) for _ in range(4)]
            wait_until(lambda: len(deployment.sql(sessions)) >= len(upgrades))
        assert [upgrade.wait() for upgrade in upgrades] == [0] * len(upgrades)
        assert sum(upgrade.lines[0].startswith("Applied") for upgrade in upgrades) == 1


@pytest.mark.parametrize("relation", ["jobs", "worker"])
def test_an_open_transaction_delays_the_upgrade_which_names_it_but_no_job(deployment, relation):
    with old_fleet_at_work(deployment) as old:
        with open_transaction(deployment, relation) as pid:
            upgrade = deployment.command("migrate")
            upgrade.expect_log(rf"the upgrade is waiting .*\b{pid}\b")
            for _ in range(5):
                old.finish(old.insert(Task()))
                assert deployment.sql("select 1 from {schema}.jobs limit 1")
            assert upgrade.is_alive
        assert upgrade.wait() == 0


def test_a_users_own_view_and_trigger_survive(deployment, own_database):
    deployment.url = own_database
    deployment.set_up_old_schema()
    deployment.sql("""
        create view tasks as select * from {schema}.jobs where kind = 'task';
        create function count_tasks() returns bigint return (select count(*) from {schema}.jobs);
        create function add_task() returns bigint return {schema}.insert_job('task');
        create table orders (n integer);
        create function on_order() returns trigger language plpgsql as $$
        begin
            perform {schema}.insert_job('task', jsonb_build_object('n', new.n));
            return new;
        end $$;
        create trigger on_order after insert on orders for each row execute function on_order()
    """)
    with psycopg.connect(own_database, autocommit=True) as conn:
        conn.execute("insert into orders values (1)")
        deployment.upgrade()
        conn.execute("insert into orders values (2); select add_task()")
        new = deployment.start_new()
        for (id,) in conn.execute("select id from tasks").fetchall():
            new.finish(id)
        tasks = conn.execute("select args -> 'n', state from tasks order by id").fetchall()
    assert tasks == [(1, "completed"), (2, "completed"), (None, "completed")]
    assert sql(own_database, "select count_tasks()") == [(3,)]


def pretend_newer_releases(deployment, count):
    deployment.sql(
        "insert into {schema}.migration (version) "
        "select (select max(version) from {schema}.migration) + generate_series(1, %s)",
        [count],
    )


def test_a_process_works_on_the_next_releases_schema_and_refuses_a_later_one(deployment, app):
    trio.run(app.migrate)
    pretend_newer_releases(deployment, 1)
    new = deployment.start_new()
    new.finish(new.insert(Task()))
    new.stop()

    pretend_newer_releases(deployment, 1)
    [(version,)] = deployment.sql("select max(version) from {schema}.migration")
    why = rf"too old .* at version {version}\b.*Install a newer trioqueue"
    for start in app.migrate, lambda: connect(app), lambda: app.serve(signals=False):
        with pytest.raises(trioqueue.SchemaError, match=why):
            trio.run(start)
    command = deployment.command("migrate")
    assert command.wait() != 0
    command.expect_log(why)


def test_a_process_refuses_a_newer_schema_that_never_had_its_functions(deployment, app):
    deployment.set_up_old_schema()
    pretend_newer_releases(deployment, 2)
    before = describe(deployment.url, deployment.schema)
    with pytest.raises(trioqueue.SchemaError, match=r"too old .* lacks this release's functions"):
        trio.run(lambda: app.serve(signals=False))
    assert describe(deployment.url, deployment.schema) == before
