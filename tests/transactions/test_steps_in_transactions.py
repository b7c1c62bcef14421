"""A step commits with what it wrote. One that wrote nothing outlives a rollback."""

import psycopg
import pytest
import trio

import trioqueue
from support.apps import PATIENCE, Work, at_once, finish, sql, until

RUNNERS = ["trio", "asyncio"]


async def complete(app, attempts=1):
    """Runs one job, which must complete on that attempt. Gives the names of its steps."""
    async with app.running(signals=False):
        job = await finish(app, Work(), max_attempts=attempts)
        assert (job.state, job.attempt) == ("completed", attempts), job.errors[-1].traceback
        return [step.name for step in await app.jobs.steps(job.id)]


@pytest.mark.parametrize("runner", RUNNERS)
async def test_a_rollback_undoes_only_the_steps_that_wrote(make_app, any_url, ledger, runner):
    app, calls = make_app(any_url, retry=at_once, runner=runner), []

    async def read(conn) -> None:
        await conn.execute(f"select from {ledger.table} for update")
        calls.append("read")

    async def own_transaction() -> None:
        async with app.transaction() as conn:
            await ledger.write(conn, 3)

    @app.handler(Work)
    async def work(job):
        async with app.transaction() as conn:
            await job.step("before", calls.append, "before")
            await job.step("write", ledger.write, conn, 1)
            await job.step("after", calls.append, "after")
            await job.step("read", read, conn)
            await job.step("write again", ledger.write, conn, 2)
            await job.step("own", own_transaction)
            await job.step("named", calls.append, "named", conn=conn)
            if job.attempt == 1:
                raise ValueError
        if job.attempt == 2:
            raise ValueError

    assert len(await complete(app, 3)) == 7
    assert calls == ["before", "after", "read", "named", "named"]
    assert ledger.rows() == [1, 2, 3]


@pytest.mark.parametrize(
    "statement",
    [
        "update {} set n = 2",
        "delete from {}",
        "truncate {}",
        "alter table {} add column more text",
        "create table {}_copy ()",
        "create index on {} (n)",
        "with gone as (delete from {} returning n) select * from gone",
    ],
)
async def test_any_kind_of_write_counts(app, ledger, statement):
    async def write(conn) -> None:
        await conn.execute(statement.format(ledger.table))

    @app.handler(Work)
    async def work(job):
        async with app.transaction() as conn:
            await ledger.write(conn)
            await job.step("write", write, conn)
            raise psycopg.Rollback

    assert await complete(app) == []


async def test_a_step_follows_its_write_into_the_outer_transaction(app, ledger):
    @app.handler(Work)
    async def work(job):
        async with app.transaction() as outer:
            async with app.transaction() as inner:
                await job.step("outer", ledger.write, outer, 1)
                await job.step("inner", ledger.write, inner, 2)
                await job.step("insert", lambda: insert(outer))
            raise psycopg.Rollback

    async def insert(conn):
        await app.insert(Work(), conn=conn)

    assert (await complete(app), ledger.rows()) == (["inner"], [2])


async def test_steps_of_child_tasks_commit_with_their_writes(make_app, ledger):
    app = make_app(retry=at_once)

    @app.handler(Work)
    async def work(job):
        async with app.transaction() as conn:
            async with trio.open_nursery() as nursery:
                for n in range(10):
                    nursery.start_soon(job.step, f"write {n}", ledger.write, conn, n)
            if job.attempt == 1:
                raise ValueError

    assert (len(await complete(app, 2)), ledger.rows()) == (10, list(range(10)))


async def test_a_step_beside_another_tasks_transaction_is_stored_at_once(app, ledger):
    async def write_and_roll_back(written):
        async with app.transaction() as conn:
            await ledger.write(conn)
            written.set()
            await trio.sleep_forever()

    @app.handler(Work)
    async def work(job):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(write_and_roll_back, written := trio.Event())
            await job.step("beside", written.wait)
            nursery.cancel_scope.cancel()

    assert (await complete(app), ledger.rows()) == (["beside"], [])


async def test_a_step_that_a_savepoint_undid_may_run_again(app, ledger):
    @app.handler(Work)
    async def work(job):
        async with app.transaction() as conn:
            async with conn.transaction():
                await job.step("write", ledger.write, conn, 1)
                raise psycopg.Rollback
            await job.step("write", ledger.write, conn, 2)

    assert (await complete(app), ledger.rows()) == (["write"], [2])


@pytest.mark.parametrize("failure", ["in the block", "at the commit"])
@pytest.mark.parametrize("attempts", [1, 2])
async def test_a_retried_transaction_repeats_only_what_was_undone(
    make_app, ledger, attempts, failure
):
    app, charges, seen = make_app(retry=at_once), [], []
    sql(ledger.url, f"alter table {ledger.table} add unique (n) deferrable initially deferred")

    def charge() -> int:
        charges.append(7)
        return 7

    async def try_once(job, succeeds):
        async with app.transaction() as conn:
            seen.append(await job.step("charge", charge))
            await job.step("write", ledger.write, conn)
            if not succeeds:
                await conn.execute("select 1 / 0" if failure == "in the block" else ledger.insert())

    @app.handler(Work)
    async def work(job):
        for _ in range(2):
            with pytest.raises((psycopg.DataError, psycopg.IntegrityError)):
                await try_once(job, False)
        await try_once(job, job.attempt == attempts)

    assert await complete(app, attempts) == ["charge", "write"]
    assert (charges, seen, ledger.rows()) == ([7], [7] * 3 * attempts, [1])


async def test_a_name_is_not_free_while_its_step_stands(app, ledger):
    async def repeat(job, name, **options):
        with pytest.raises(trioqueue.UsageError, match="already used"), trio.fail_after(5):
            await job.step(name, int, **options)

    @app.handler(Work)
    async def work(job):
        async with app.transaction() as conn:
            await job.step("write", ledger.write, conn)
            await job.step("charge", int)
            for name in "write", "charge":
                await repeat(job, name)
                await repeat(job, name, conn=None)
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(repeat, job, name)
                async with app.transaction():
                    await repeat(job, name)
        async with app.transaction():
            await repeat(job, "write")
            await repeat(job, "charge")

    assert await complete(app) == ["write", "charge"]


@pytest.mark.parametrize("runner", RUNNERS)
async def test_a_step_may_run_for_each_row_of_a_stream(app, runner):
    @app.handler(Work, runner=runner)
    async def work(job):
        async with app.transaction() as conn:
            async for (n,) in conn.cursor().stream("select generate_series(1, 2)"):
                await job.step(f"row {n}", int)

    assert await complete(app) == ["row 1", "row 2"]


async def test_a_step_in_a_transaction_that_has_failed_is_stored_at_once(app):
    @app.handler(Work)
    async def work(job):
        async with app.transaction() as conn:
            with pytest.raises(psycopg.DataError):
                await conn.execute("select 1 / 0")
            await job.step("apologise", int)
            raise psycopg.Rollback

    assert await complete(app) == ["apologise"]


async def test_a_step_is_lost_with_its_connection_and_its_write(make_app, ledger):
    app = make_app(retry=at_once)

    async def write(job, conn) -> None:
        await ledger.write(conn)
        if job.attempt == 1:
            sql(ledger.url, "select pg_terminate_backend(%s, 10000)", [conn.info.backend_pid])

    @app.handler(Work)
    async def work(job):
        async with app.transaction() as conn:
            await job.step("write", write, job, conn)

    assert (await complete(app, 2), ledger.rows()) == (["write"], [1])


@pytest.mark.parametrize("runner", [*RUNNERS, "thread"])
async def test_storing_a_step_outlasts_an_outage(make_app, proxy, runner, caplog):
    app, charges = make_app(proxy.url, runner=runner.replace("thread", "trio")), []
    caplog.set_level("INFO", "trioqueue")

    def charge() -> None:
        charges.append(1)
        proxy.refuse()
        proxy.cut()

    async def work(job):
        await job.step("charge", charge)

    async def restore():
        await until(lambda: "waits to reach its steps" in caplog.text)
        proxy.restore()

    app.handler(Work)((lambda job: job.sync.step("charge", charge)) if runner == "thread" else work)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(restore)
        assert (await complete(app), charges) == (["charge"], [1])


async def test_an_attempt_that_has_lost_its_job_commits_neither(app, ledger, schema):
    errors = []

    @app.handler(Work)
    async def work(job):
        try:
            async with app.transaction() as conn:
                sql(ledger.url, f"update {schema}.job set claim = claim + 1")
                await job.step("write", ledger.write, conn)
        except trioqueue.JobNotOwned as error:
            errors.append(error)

    async with app.running(signals=False):
        job = await app.insert(Work())
        await until(lambda: errors)
        assert (await app.jobs.steps(job.id), ledger.rows()) == ([], [])


async def test_a_worker_cut_off_with_an_uncommitted_step_does_not_hold_up_its_successor(
    make_app, proxy, ledger
):
    first, second = make_app(proxy.url, lease=2), make_app(lease=2)
    frozen = trio.Event()

    async def work(job):
        async with job.app.transaction() as conn:
            await job.step("write", ledger.write, conn, 1 if job.app is first else 2)
            if job.app is first:
                proxy.freeze()
                frozen.set()
                await trio.sleep_forever()

    first.handler(Work)(work)
    second.handler(Work)(work)
    async with first.running(signals=False):
        job = await first.insert(Work())
        await frozen.wait()
        async with second.running(signals=False):
            job = await second.jobs.wait(job.id, PATIENCE)
        proxy.thaw()
    assert (job.state, job.errors, ledger.rows()) == ("completed", [], [2])
