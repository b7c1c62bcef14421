"""A short campaign, and proof that its checker can fail. `nox -s faults` runs a long one."""

import sys

import pytest

from support.apps import private, sql
from support.faults import checker, harms
from support.faults.campaign import draw_faults, run_campaign

pytestmark = [
    pytest.mark.timeout(300),
    pytest.mark.skipif(sys.platform != "linux", reason="processes share a clock only on Linux"),
]


def test_every_promise_holds_under_every_fault(tmp_path):
    history = run_campaign(tmp_path, 1, draw_faults(1, 30), lease=3)
    assert checker.violations(history) == {}
    assert len({run.kind for run in history.runs}) == 11
    assert any(job.crashes for job in history.jobs.values())


def rewrite(function, old, new):
    def sabotage(url):
        [(source,)] = sql(
            url, "select pg_get_functiondef(%s::regproc)", [private("trioqueue", function)]
        )
        assert old in source
        sql(url, source.replace(old, new))

    return sabotage


def test_the_checker_catches_an_engine_without_fencing(tmp_path):
    any_attempt_owns = rewrite("complete_job", "return v_row is not null", "return true")
    faults = [harms.stop_past_lease] * 4
    history = run_campaign(tmp_path, 1, faults, sabotage=any_attempt_owns, patience=20)
    assert "each_effect_is_applied_once" in checker.violations(history)


def test_the_checker_catches_an_engine_without_rescue(tmp_path):
    rescues_nobody = rewrite("rescue", "rescuer_id = p_rescuer)", "false)")
    faults = [harms.kill] * 3
    history = run_campaign(tmp_path, 1, faults, sabotage=rescues_nobody, patience=20, settle=6)
    assert "did not complete" in checker.violations(history)["no_committed_job_is_lost"][0]
