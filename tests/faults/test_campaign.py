"""A short campaign, and proof that its checker can fail. `nox -s faults` runs a long one."""

import sys

import pytest

from support.apps import private, sql
from support.faults import checker, harms
from support.faults.campaign import draw_faults, run_campaign
from support.processes import program

pytestmark = [
    pytest.mark.timeout(300),
    pytest.mark.skipif(sys.platform != "linux", reason="processes share a clock only on Linux"),
]


def test_every_promise_holds_under_every_fault(tmp_path):
    history = run_campaign(tmp_path, 1, draw_faults(1, 30), lease=3)
    assert checker.violations(history) == {}
    assert len({run.kind for run in history.runs}) == 11
    assert any(job.crashes for job in history.jobs.values())
    assert history.stale_traps == []
    assert_the_operator_was_at_work(history.operated)


def test_every_promise_holds_behind_pgbouncer(tmp_path):
    program("pgbouncer")
    faults = [
        harms.kill,
        harms.lose_reply,
        harms.stop_past_lease,
        harms.lose_action_reply,
        harms.promote_replica,
        harms.cut_connections,
        harms.terminate,
    ]
    history = run_campaign(tmp_path, 1, faults, lease=3, pgbouncer=True)
    assert checker.violations(history) == {}
    assert len({run.kind for run in history.runs}) == 11
    assert_the_operator_was_at_work(history.operated)


def assert_the_operator_was_at_work(operated):
    assert {run.kind for run in operated.runs} == {"twin", "part", "total", "ledger"}
    assert len({(action.verb, action.ending) for action in operated.actions}) == 9
    assert any(action.count for action in operated.actions)
    assert operated.steps


def rewrite(function, old, new):
    def sabotage(url):
        [(source,)] = sql(
            url, "select pg_get_functiondef(%s::regproc)", [private("trioqueue", function)]
        )
        assert old in source
        sql(url, source.replace(old, new))

    return sabotage


def test_the_checker_catches_an_engine_without_fencing(tmp_path):
    any_attempt_owns = rewrite("complete_job", "return false", "return true")
    faults = [harms.stop_past_lease] * 4
    history = run_campaign(tmp_path, 1, faults, sabotage=any_attempt_owns, patience=20)
    assert "each_effect_is_applied_once" in checker.violations(history)


def test_the_checker_catches_a_step_that_is_stored_apart_from_its_row(tmp_path):
    sees_no_write = rewrite("write_marker", "pg_current_xact_id_if_assigned() is null", "true")
    history = run_campaign(tmp_path, 1, [], jobs=500, sabotage=sees_no_write)
    assert "a_step_commits_with_its_row" in checker.violations(history)


def test_the_checker_catches_an_engine_without_rescue(tmp_path):
    rescues_nobody = rewrite("rescue", "rescuer_id = p_rescuer)", "false)")
    faults = [harms.kill] * 3
    history = run_campaign(tmp_path, 1, faults, sabotage=rescues_nobody, patience=20, settle=6)
    assert "did not complete" in checker.violations(history)["no_committed_job_is_lost"][0]
