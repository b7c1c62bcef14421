"""Commit, rollback and insert plugins, over every kind of connection."""

import contextlib
import contextvars
from datetime import UTC, datetime

import attrs
import pytest
import trio
from producers import PRODUCERS

import trioqueue
from support.apps import Work, sql

SCHEMA = "producers"


@trioqueue.job("note")
@attrs.frozen
class Note:
    text: str


@pytest.fixture(scope="module")
def shared_schema(database_url):
    trio.run(trioqueue.App(database_url, schema=SCHEMA).migrate)
    sql(database_url, f"create table {SCHEMA}.audit (what text)")
    yield
    sql(database_url, f"drop schema {SCHEMA} cascade")


@attrs.frozen
class Bench:
    url: str
    producer: str

    def run(self, scenario, *, autocommit=False, app=None, **arguments):
        drive, connect = PRODUCERS[self.producer]
        app = app or trioqueue.App(self.url, schema=SCHEMA, **arguments)

        async def main():
            async with connect(app, self.url, autocommit) as caller:
                await scenario(caller)

        drive(main())

    def jobs(self, columns="args"):
        return sql(self.url, f"select {columns} from {SCHEMA}.jobs order by id")

    def audit(self):
        return sorted(what for (what,) in sql(self.url, f"select what from {SCHEMA}.audit"))


@pytest.fixture(params=PRODUCERS)
def bench(request, database_url, shared_schema):
    sql(database_url, f"delete from {SCHEMA}.job; delete from {SCHEMA}.audit")
    return Bench(database_url, request.param)


def own_row(caller):
    return caller.execute(f"insert into {SCHEMA}.audit values ('own')")


class Audit(trioqueue.Plugin):
    """Writes a row for each job, and fails after the insert of job 13."""

    @contextlib.asynccontextmanager
    async def insert_many(self, batch):
        yield
        for params in batch.params:
            write = f"insert into {SCHEMA}.audit values (%s || '%%') returning what, 1"
            n = params.args.n
            assert await batch.conn.execute(write, [str(n)]) == [(f"{n}%", 1)]
            assert await batch.conn.execute("select 7 % 4") == [(3,)]
            if n == 13:
                raise LookupError("unlucky")


def test_a_job_commits_with_the_callers_rows_and_arrives_intact(bench):
    text = "it's 100% %s $1 :name \\ \" é 🙂"
    when = datetime(2100, 1, 1, tzinfo=UTC)

    async def scenario(caller):
        options = {"priority": -3, "tags": ["a'b"], "metadata": {"k": "%s"}, "run_at": when}
        job = await caller.insert(Note(text), **options)
        more = await caller.call(caller.app, "insert_many", [Work(1), Work(2)])
        await own_row(caller)
        assert bench.jobs() == []
        await caller.commit()
        assert bench.jobs("id") == [(each.id,) for each in [job, *more]]

    bench.run(scenario)
    assert bench.audit() == ["own"]
    first = bench.jobs("args, priority, tags, metadata, run_at")[0]
    assert first == ({"text": text}, -3, ["a'b"], {"k": "%s"}, when)


@pytest.mark.parametrize("plugins", [[], [Audit()]], ids=["plain", "plugin"])
def test_a_rollback_undoes_an_insert_that_was_the_first_statement(bench, plugins):
    app = trioqueue.App(bench.url, schema=SCHEMA, plugins=plugins)

    async def scenario(caller):
        await caller.insert(Work(1))
        await caller.rollback()

    bench.run(scenario, app=app)
    bench.run(scenario, app=app)  # now with no check of the schema to open the transaction
    assert (bench.jobs(), bench.audit()) == ([], [])


def test_refusals_and_failing_plugins_leave_the_transaction_usable(bench):
    @contextlib.asynccontextmanager
    async def clumsy(batch):
        yield
        if batch.params[0].args.n == 14:
            await batch.conn.execute("select 1 / 0")

    async def scenario(caller):
        await own_row(caller)
        with pytest.raises(trioqueue.InvalidJob, match=r"Note\.text"):
            await caller.insert(Note("\0"))
        with pytest.raises(LookupError, match="unlucky"):
            await caller.call(caller.app, "insert_many", [Work(1), Work(13)])
        with pytest.raises(Exception, match="division by zero"):
            await caller.insert(Work(14))
        await caller.insert(Work(2))
        await caller.commit()

    bench.run(scenario, plugins=[trioqueue.plugin(insert_many=clumsy), Audit()])
    assert (bench.jobs(), bench.audit()) == ([({"n": 2},)], ["2%", "own"])


def test_in_autocommit_an_insert_and_its_plugins_commit_together_or_not_at_all(bench):
    async def scenario(caller):
        with pytest.raises(LookupError):
            await caller.insert(Work(13))
        await caller.insert(Work(1))
        assert (bench.jobs(), bench.audit()) == ([({"n": 1},)], ["1%"])

    bench.run(scenario, autocommit=True, plugins=[Audit()])


@pytest.mark.parametrize("autocommit", [False, True])
def test_a_plugin_that_hides_a_failed_statement_cannot_report_a_lost_job(bench, autocommit):
    @contextlib.asynccontextmanager
    async def hides(batch):
        yield
        with contextlib.suppress(Exception):
            await batch.conn.execute("select 1 / 0")

    async def scenario(caller):
        with pytest.raises(Exception, match="transaction"):
            await caller.insert(Work(1))
        await own_row(caller)
        if not autocommit:
            await caller.commit()

    bench.run(scenario, autocommit=autocommit, plugins=[trioqueue.plugin(insert_many=hides)])
    assert (bench.jobs(), bench.audit()) == ([], ["own"])


def test_hooks_see_the_producers_context(bench):
    tenant, seen = contextvars.ContextVar("tenant"), []

    def stamp(params):
        params.metadata["tenant"] = tenant.get()

    async def scenario(caller):
        tenant.set("acme")
        assert [await caller.insert(Work())] == seen
        await caller.commit()

    bench.run(scenario, plugins=[trioqueue.plugin(insert_begin=stamp, insert_end=seen.append)])
    assert bench.jobs("metadata") == [({"tenant": "acme"},)]


def test_a_missing_schema_is_named_and_the_transaction_lives(bench):
    if bench.producer.startswith("pool"):
        pytest.skip("connecting creates the schema")

    async def scenario(caller):
        with pytest.raises(trioqueue.SchemaError, match="trioqueue migrate"):
            await caller.insert(Work())
        await own_row(caller)
        await caller.commit()

    # With no database of its own: an insert with conn= opens no connection.
    bench.run(scenario, app=trioqueue.App(schema="missing"))
    assert bench.audit() == ["own"]


def test_the_other_face_refuses_the_connection_and_names_the_right_call(bench):
    async def scenario(caller):
        if caller.blocks:
            with pytest.raises(trioqueue.UsageError, match=r"which blocks.*app\.sync\.insert"):
                contextvars.Context().run(
                    trio.run, lambda: caller.app.insert(Work(), conn=caller.conn)
                )
        else:
            with pytest.raises(trioqueue.UsageError, match=r"is async.*await app\.insert"):
                caller.app.sync.insert(Work(), conn=caller.conn)

    bench.run(scenario)
