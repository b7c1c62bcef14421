import pytest
import trio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import trioqueue
from support.apps import Work, at_once, finish, finish_all, until


def summing(app):
    """Each job's result is its `n` plus its dependencies' results. A negative `n` fails."""

    @app.handler(Work)
    async def work(job):
        assert job.args.n >= 0
        return job.args.n + sum(parent.result for parent in await job.dependencies())


async def test_a_graph_in_one_transaction_runs_in_order_and_passes_results(make_app):
    app = make_app(poll_interval=600)
    summing(app)
    async with app.running(signals=False):
        async with app.transaction() as conn:
            root = await app.insert(Work(1), conn=conn)
            fan = await app.insert_many(map(Work, range(50)), after=[root.id], conn=conn)
            last = await app.insert(Work(0), after=fan[::-1], conn=conn)
        [job] = await finish_all(app, [last])
        assert [parent.id for parent in await app.jobs.dependencies(last.id)][-1] == fan[0].id
        assert [child.id for child in await app.jobs.dependants(root.id)] == [j.id for j in fan]
    assert job.result == 50 + sum(range(50))


async def test_a_job_is_pending_until_its_dependencies_complete_and_keeps_its_delay(app):
    summing(app)
    async with app.running(signals=False):
        done = await finish(app, Work(1))
        waiting = await app.insert(Work(2), delay=3600)
        at_once_, pending, delayed = await app.insert_many(
            [
                trioqueue.Insert(Work(), after=[done.id], queue="unworked"),
                trioqueue.Insert(Work(), after=[done.id, waiting.id, waiting.id]),
                trioqueue.Insert(Work(), after=[waiting.id], delay=3600),
            ]
        )
        assert (await app.jobs.get(at_once_.id)).state == "available"
        assert (await app.jobs.retry(pending.id)).state == "pending"
        await app.jobs.retry(waiting.id)
        assert (await app.jobs.wait(pending.id, 30)).result == 3
        assert (await app.jobs.get(delayed.id)).state == "scheduled"


@pytest.mark.parametrize("fate", ["discarded", "cancelled", "deleted", "unknown", "itself"])
async def test_a_dependency_that_cannot_complete_cancels_the_chain_with_the_reason(make_app, fate):
    finalized = []
    app = make_app(
        max_attempts=1, plugins=[trioqueue.plugin(job_finalize=lambda j, _: finalized.append(j.id))]
    )
    summing(app)
    async with app.running(signals=False):
        parent = (await app.insert(Work(-1), delay=3600)).id
        parent = {"unknown": 10**12, "itself": parent + 1}.get(fate, parent)
        child = await app.insert(Work(), after=[parent])
        grandchild = await app.insert(Work(), after=[child])
        if action := {"discarded": "retry", "cancelled": "cancel", "deleted": "delete"}.get(fate):
            await getattr(app.jobs, action)(parent)
        jobs = await finish_all(app, [child, grandchild])
        await until(lambda: {child.id, grandchild.id} <= set(finalized))
    reason = fate if fate in ("discarded", "cancelled") else "unknown"
    assert [(job.state, job.attempt, job.errors[0].error) for job in jobs] == [
        ("cancelled", 0, f"its dependency, job {parent}, is {reason}"),
        ("cancelled", 0, f"its dependency, job {child.id}, is cancelled"),
    ]


async def test_a_retried_dependant_waits_again(make_app):
    app = make_app(max_attempts=1)

    @app.handler(Work)
    async def work(job):
        assert job.args.n or job.attempt > 1

    async with app.running(signals=False):
        parent = await app.insert(Work(0), delay=0.1)
        child = await finish(app, Work(1), after=[parent])
        assert child.state == "cancelled"
        await app.queues.pause("default")
        await app.jobs.retry(parent.id)
        assert (await app.jobs.retry(child.id)).state == "pending"
        await app.queues.resume("default")
        assert (await app.jobs.wait(child.id, 30)).state == "completed"


async def test_a_dependency_finishes_while_its_dependants_transaction_is_open(app):
    summing(app)
    async with app.running(signals=False):
        parent = await app.insert(Work(1), delay=3600)
        async with app.transaction() as conn:
            child = await app.insert(Work(1), after=[parent], conn=conn)
            await app.jobs.retry(parent.id, conn=None)
            await finish_all(app, [parent])
        assert (await app.jobs.wait(child.id, 30)).result == 2


async def test_complete_in_a_transaction_releases_dependants(make_app):
    app = make_app(poll_interval=600)

    @app.handler(Work)
    async def work(job):
        async with app.transaction() as conn:
            await job.complete(conn, [parent.result for parent in await job.dependencies()])

    async with app.running(signals=False):
        parent = await app.insert(Work(), delay=0.1)
        assert (await finish(app, Work(), after=[parent])).result == [[]]


async def test_pruning_spares_the_dependencies_of_unfinished_jobs(make_app):
    app = make_app(keep_completed=0.1)
    summing(app)
    async with app.running(signals=False):
        async with app.transaction() as conn:
            parent, _ = await app.insert_many([Work(5), Work(6)], conn=conn)
            child = await app.insert(Work(), after=[parent], delay=3600, conn=conn)

        async def holds(count):
            return await app.jobs.count() == count

        await until(lambda: holds(2))
        assert [job.result for job in await app.jobs.dependencies(child.id)] == [5]
        await app.jobs.cancel(child.id)
        await until(lambda: holds(1))


async def test_a_dependant_that_has_run_before_is_cancelled_with_its_retried_dependency(make_app):
    app = make_app(retry=lambda job: 3600)

    @app.handler(Work)
    async def work(job):
        if job.args.n or job.attempt > 1:
            raise ValueError

    async with app.running(signals=False):
        parent = await finish(app, Work())
        child = await app.insert(Work(1), after=[parent.id])
        await until(lambda: app.jobs.count(state="retryable"))
        await app.jobs.retry(parent.id)
        await until(lambda: app.jobs.count(state="retryable", ids=[parent.id]))
        assert (await app.jobs.get(child.id)).state == "pending"
        await app.jobs.cancel(parent.id)
        assert (await app.jobs.wait(child.id, 30)).state == "cancelled"


async def test_wide_and_deep_graphs_are_resolved_past_the_size_of_one_batch(make_app):
    app = make_app(max_attempts=1)

    @app.handler(Work)
    async def work(job):
        assert job.args.n >= 0

    async with app.running(signals=False):
        async with app.transaction() as conn:
            root = await app.insert(Work(), conn=conn)
            fan = await app.insert_many([Work()] * 12_000, after=[root], conn=conn)
            link = await app.insert(Work(-1), after=fan, conn=conn)
            for _ in range(1000):
                link = await app.insert(Work(), after=[link], conn=conn)
        await app.jobs.wait(link.id, 90)
        counts = [await app.jobs.count(state=s) for s in ("completed", "discarded", "cancelled")]
    assert counts == [12_001, 1, 1000]


@st.composite
def graphs(draw):
    """For each job: the places of its parents, how it ends, and whether it commits by itself."""
    return [
        (
            draw(st.sets(st.integers(0, place - 1), max_size=3)) if place else set(),
            draw(st.sampled_from(["returns"] * 4 + ["fails once", "fails", "cancels"])),
        )
        for place in range(draw(st.integers(1, 15)))
    ]


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(graph=graphs(), atomic=st.booleans(), _=st.random_module())
def test_no_job_starts_early_and_none_stays_pending(make_app, graph, atomic, _):  # noqa: PT019
    apps = [make_app(max_attempts=2, retry=at_once, lease=1) for _ in range(2)]
    returned, early = set(), []

    async def work(job):
        parents, fate = graph[job.args.n]
        early.extend(parents - returned)
        await trio.lowlevel.checkpoint()
        if fate == "cancels":
            raise trioqueue.CancelJob
        assert fate == "returns" or (fate == "fails once" and job.attempt == 2)
        returned.add(job.args.n)

    async def main():
        app, inserted = apps[0], []
        async with app.running(signals=False), apps[1].running(signals=False):
            async with app.transaction() as conn:
                for place, (parents, _) in enumerate(graph):
                    after = [inserted[parent] for parent in parents]
                    inserted.append(
                        await app.insert(Work(place), after=after, conn=conn if atomic else None)
                    )
            return await finish_all(app, inserted)

    for app in apps:
        app.handler(Work)(work)
    expected = []
    for parents, fate in graph:
        own = {"fails": "discarded", "cancels": "cancelled"}.get(fate, "completed")
        expected.append(own if all(expected[p] == "completed" for p in parents) else "cancelled")
    assert [job.state for job in trio.run(main)] == expected
    assert early == []
