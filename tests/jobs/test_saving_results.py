"""Results share commits, and leave no history if none is wanted."""

import trio

from support.apps import PATIENCE, Work, finish, kind, sql, until


async def test_results_that_nobody_waits_for_are_saved_by_a_shutdown(app):
    ended = trio.Event()

    @app.handler(Work)
    async def work(job):
        ended.set()
        return "kept"

    async with app.connect():
        async with app.running(signals=False):
            id = (await app.insert(Work())).id
            await ended.wait()
        assert (await app.jobs.get(id)).result == "kept"


async def test_with_no_retention_a_completed_job_is_never_written_to_history(
    make_app, database_url, schema
):
    app, calls = make_app(keep_completed=0), []
    await app.migrate()
    sql(database_url, f"alter table {schema}.finished_job add check (state <> 'completed')")

    @app.handler(Work)
    async def work(job):
        calls.append(job.args.n)

    async def is_empty():
        return not await app.jobs.count()

    async with app.running(signals=False):
        await app.insert_many([Work(n) for n in range(300)])
        await until(is_empty)
    assert sorted(calls) == list(range(300))


async def test_with_no_retention_waiters_dependants_and_failures_still_get_their_records(make_app):
    app, Failing = make_app(keep_completed=0), kind("failing", max_attempts=1)

    @app.handler(Work)
    async def work(job):
        return job.args.n + sum(parent.result for parent in await job.dependencies())

    @app.handler(Failing)
    async def fail(job):
        raise ValueError

    async with app.running(signals=False):
        async with app.transaction() as conn:
            parts = await app.insert_many([Work(1), Work(2)], delay=0.3, conn=conn)
            total = await app.insert(Work(4), after=parts, conn=conn)
        assert (await app.jobs.wait(total.id, PATIENCE)).result == 7
        assert (await finish(app, Failing())).state == "discarded"
