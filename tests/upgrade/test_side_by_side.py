"""What holds between a process of the latest release and one of this checkout.

Each new feature adds a test here: it holds beside an old process, or is refused while one is alive.
`start_new(declare=function)` gives a new process handlers that the release could not declare.
"""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
import trio
from any_release import UNIQUE_KINDS, Note, Task, UntilFinished
from changed_classes import Meeting, Wide, handle_meetings, handle_narrow

from support.apps import until
from support.processes import wait_until

# Only a notification gets a job started in a test's time.
NO_POLLING = {"poll_interval": 600}


@pytest.fixture
def upgraded(deployment, app):
    deployment.set_up_old_schema()
    assert trio.run(app.migrate)
    yield deployment
    assert [entry for entry in deployment.complaints if "rescued" not in entry] == []


@pytest.fixture(params=["old, then new", "new, then old"])
def starters(request, upgraded):
    """The ways to start a process of each release, in both orders."""
    both = upgraded.start_old, upgraded.start_new
    return both if request.param.startswith("old") else both[::-1]


def started(node, id):
    return wait_until(lambda: [run for run in node.runs if run.id == id])


def test_one_release_inserts_and_controls_the_jobs_that_the_other_works(starters):
    producer, worker = starters[0](works=False, **NO_POLLING), starters[1](**NO_POLLING)
    for _ in range(3):
        first = producer.insert(Task(text="ab"), delay=0.3)
        assert producer.finish(producer.insert(Task(text="c"), after=[first]))["result"] == 3

    endless = producer.insert(Task(gate="never"))
    dependant = producer.insert(Task(), after=[endless])
    started(worker, endless)
    producer.call("app.jobs.cancel", endless)
    assert producer.call("app.jobs.wait", dependant)["state"] == "cancelled"

    producer.call("app.queues.pause", "default")
    assert worker.call("app.queues.stats")["default"]["paused"]
    waiting = producer.insert(Task())
    producer.call("app.queues.resume", "default")
    producer.finish(waiting)

    assert producer.call("notes.publish", Note())["deliveries"] == 1
    wait_until(lambda: any(run.queue == "reader@notes" for run in worker.runs))


def test_a_job_is_unique_across_releases(starters):
    one, other = (start(works=False) for start in starters)
    for kind in UNIQUE_KINDS:
        first, second = (node.call("app.insert", kind(1, "é")) for node in (one, other))
        assert (second["id"], second["duplicate"]) == (first["id"], True)
        assert not other.call("app.insert", kind(2))["duplicate"]


def test_what_one_release_runs_counts_towards_the_others_limits(starters, upgraded):
    one = starters[0]()
    held = [
        one.insert(Task(gate="go"), queue=queue, key=key)
        for queue, key in [("limited", "a"), ("ordered", "a"), ("rated", "a"), ("rated", "a")]
    ]
    for id in held:
        started(one, id)
    other = starters[1]()

    def only_the_last_starts(queue, *keys):
        """The first would go first, if it were free to."""
        *blocked, free = (other.insert(Task(gate="go"), queue=queue, key=key) for key in keys)
        other.call("reach", free, "running")
        return blocked

    by_key, by_order = (
        only_the_last_starts("limited", *"ab"),
        only_the_last_starts("ordered", *"ab"),
    )
    by_rate = [*only_the_last_starts("rated", *"ab"), other.insert(Task(), queue="rated", key="c")]
    blocked = [*by_key, *by_order, other.insert(Task(), queue="limited", key="c")]
    other.finish(other.insert(Task(seconds=0.3)))
    assert {other.call("app.jobs.get", id)["state"] for id in blocked + by_rate} == {"available"}

    upgraded.open_gate("go")
    for id in held + blocked:
        other.finish(id)
    assert {other.call("app.jobs.get", id)["state"] for id in by_rate} == {"available"}


def test_a_killed_workers_job_is_rescued_by_the_other_release(starters, upgraded):
    victim = starters[0](lease=2)
    id = victim.insert(Task(gate="go", has_step=True))
    wait_until(lambda: victim.call("app.jobs.steps", id))
    victim.process.kill()
    victim.process.wait()
    upgraded.open_gate("go")

    rescuer = starters[1](lease=2)
    job = rescuer.finish(id)
    assert (job["attempt"], job["crashes"]) == (1, 1)
    assert [step["result"] for step in rescuer.call("app.jobs.steps", id)] == [victim.pid]


def test_a_schedule_passes_to_the_other_release_and_no_tick_is_doubled(starters, upgraded):
    def ticks():
        rows = upgraded.sql("select (args ->> 'n')::bigint from {schema}.jobs where kind = 'tick'")
        return [n for (n,) in rows]

    def tick_on():
        so_far = len(ticks())
        wait_until(lambda: len(ticks()) >= so_far + 3)

    leader = starters[0](ticks=True)
    tick_on()
    starters[1](ticks=True)
    tick_on()
    leader.stop()
    tick_on()
    every = ticks()
    assert len(every) == len(set(every))


def test_a_job_that_old_processes_end_and_retry_keeps_its_unique_key(upgraded):
    old, new = upgraded.start_old(), upgraded.start_new(works=False)
    args = UntilFinished(act="fail")
    ids = [new.call("app.jobs.wait", new.insert(args, max_attempts=1))["id"] for _ in range(2)]
    old.call("app.queues.pause", "default")
    old.call("app.jobs.retry_many", state="discarded")
    assert [new.call("app.jobs.get", id)["state"] for id in ids] == ["available", "discarded"]
    assert new.insert(args) == old.insert(args) == ids[0]

    old.call("app.jobs.cancel", ids[0])
    new.call("app.jobs.retry", ids[1])
    assert new.insert(args) == old.insert(args) == ids[1]


def test_a_job_that_old_processes_end_and_retry_keeps_its_hints(upgraded):
    old, producer = upgraded.start_old(declare=handle_meetings), upgraded.start_new(works=False)
    id = producer.insert(Meeting(datetime(2030, 1, 1, tzinfo=ZoneInfo("Europe/Paris"))))
    old.finish(id)
    old.call("app.queues.pause", "default")
    old.call("app.jobs.retry", id)
    old.stop()
    producer.call("app.queues.resume", "default")
    assert upgraded.start_new(declare=handle_meetings).finish(id)["result"] == "Europe/Paris"


def test_an_old_producers_job_runs_without_a_field_that_was_removed(deployment, app):
    old = deployment.start_old(works=False)
    before = old.insert(Wide(1, "x"))
    assert trio.run(app.migrate)
    new = deployment.start_new(declare=handle_narrow)
    after = old.insert(Wide(2, "x"))
    assert [new.finish(id)["result"] for id in (before, after)] == [1, 2]


def test_an_old_workers_queue_is_not_pruned_by_the_retention_of_a_new_process(upgraded, make_app):
    old = upgraded.start_old()
    ids = [old.finish(old.insert(Task()))["id"], old.insert(Task(), delay=3600)]
    old.call("app.jobs.cancel", ids[1])
    other_service = make_app(keep_completed=0.1, keep_cancelled=0.1)

    async def left_after_pruning():
        async with other_service.running(signals=False):
            marker = await other_service.insert(Task(), queue="unworked")
            await other_service.jobs.cancel(marker.id)

            async def is_pruned():
                return not await other_service.jobs.count(queue="unworked")

            await until(is_pruned)
            return await other_service.jobs.ids()

    assert trio.run(left_after_pruning) == ids
    old.stop()  # as in a restart
    assert trio.run(left_after_pruning) == ids


def test_a_schedule_that_a_rollback_restores_waits_for_its_next_tick(upgraded, app):
    @app.handler(Task)
    async def work(job):
        pass

    async def run_without_the_schedule():
        async with app.running(signals=False):
            pass

    upgraded.start_new().stop()
    trio.run(run_without_the_schedule)
    upgraded.sql("update {schema}.schedule set next_at = '2024-02-29 02:30 Europe/Paris'")
    old = upgraded.start_old()
    wait_until(lambda: upgraded.sql("select 1 from {schema}.schedule where next_at > now()"))
    assert old.call("app.jobs.count") == 0
