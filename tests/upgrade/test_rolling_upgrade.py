"""A whole deploy, from the latest release to this checkout, under load.

A feature that is newer than the release gets its test in `test_side_by_side.py`. Once it is
released, it joins `store_everything` and `read_everything` in `any_release.py`.
"""

from collections import Counter

from any_release import LARGE, UNIQUE_KINDS, ByPeriod
from deployment import busy
from schema_objects import assert_same_but_for_old_code, describe, without_code

import trioqueue
from support.apps import sql


def as_far_as(old, new):
    """`new` without the fields that `old` does not have: a release may add some."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: as_far_as(old[name], new[name]) for name in old if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [as_far_as(*pair) for pair in zip(old, new, strict=True)]
    return new


def read_view(deployment, last_id):
    query = "select to_jsonb(jobs) from {schema}.jobs where id <= %s order by id"
    return [row for (row,) in deployment.sql(query, [last_id])]


def test_a_busy_fleet_is_upgraded_and_nothing_is_lost_changed_or_run_twice(deployment, fresh):
    first = deployment.start_old()
    stored = first.call("store_everything")
    last_id = max(stored.values())
    before, view = first.call("read_everything", last_id), read_view(deployment, last_id)
    assert {job["state"] for job in before["jobs"]} == set(trioqueue.State)
    old_objects = describe(deployment.url, deployment.schema)

    second, producer = deployment.start_old(ticks=True), deployment.start_old(works=False)
    with busy(deployment, second, producer) as load:
        load.flow(first, second)
        # As in a deploy, the first new process upgrades the schema as it starts.
        new = deployment.start_new(ticks=True)
        load.add(new)
        for _ in range(5):
            load.flow(first, second, new)

    assert first.call("read_everything", last_id) == before
    assert as_far_as(before, new.call("read_everything", last_id)) == before
    assert as_far_as(view, read_view(deployment, last_id)) == view
    upgraded = describe(deployment.url, deployment.schema)
    assert_same_but_for_old_code(upgraded, fresh, old_objects)

    # A job that was running all along ends in its old worker.
    deployment.open_gate("stored")
    assert new.finish(stored["running"])["attempt"] == 1
    for old in first, second, producer:
        old.stop()
    go_on_with_stored_jobs(new, stored, first.pid)
    new.stop()

    retried = {stored[name] for name in ("retryable", "discarded", "dead letter")}
    runs = Counter(run.id for run in deployment.runs)
    assert {id: count for id, count in runs.items() if count > 1} == dict.fromkeys(retried, 2)
    assert stored["over the rate"] not in runs
    ticks = [run.n for run in deployment.runs if run.kind == "tick"]
    assert len(ticks) == len(set(ticks)) > 0
    assert deployment.complaints == []


def go_on_with_stored_jobs(new, stored, old_pid):
    for kind in UNIQUE_KINDS:
        assert new.insert(kind(-1), queue="paused") == stored[kind.__name__]
    assert new.insert(ByPeriod(-2), queue="stored") == stored["period over"]

    new.call("app.queues.resume", "paused")
    assert new.finish(stored["large available"])["result"] == len(LARGE)
    assert new.finish(stored["pending"])["result"] == len(LARGE) + 4

    for name in "retryable", "discarded":
        new.call("app.jobs.retry", stored[name])
        new.finish(stored[name])
        assert [step["result"] for step in new.call("app.jobs.steps", stored[name])] == [old_pid]
    assert new.call("letters.replay", "reader") == 1
    new.finish(stored["dead letter"])

    assert new.call("app.jobs.get", stored["next in order"])["state"] == "available"
    for name in "scheduled", "first in order":
        new.call("app.jobs.retry", stored[name])
        new.finish(stored[name])
    new.finish(stored["next in order"])


def test_the_first_migration_still_makes_the_tables_that_were_released(
    deployment, app, own_database
):
    deployment.set_up_old_schema()
    for statement in app.migration_statements():
        sql(own_database, statement)
        if sql(own_database, "select to_regclass(%s)", [f"{deployment.schema}.job"]) != [(None,)]:
            break
    made, released = (describe(url, deployment.schema) for url in (own_database, deployment.url))
    assert without_code(made) == without_code(released)


def test_a_deploy_can_be_rolled_back(deployment):
    deployment.set_up_old_schema()
    new = deployment.start_new()
    stored = new.call("store_everything")
    deployment.open_gate("stored")
    new.finish(stored["running"])
    before = new.call("read_everything", max(stored.values()))
    new.stop()

    old = deployment.start_old()
    after = old.call("read_everything", max(stored.values()))
    assert after == as_far_as(after, before)
    go_on_with_stored_jobs(old, stored, new.pid)
    assert deployment.complaints == []
