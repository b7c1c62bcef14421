"""Each check of the operator's queue passes a right history, and fails it with one fact changed."""

import pytest

from support.faults.audit import Change
from support.faults.checker import operated_violations
from support.faults.history import Action, Operated, Run
from support.faults.service import RETENTION


class Script:
    """Builds a history in which one thing happens each second."""

    def __init__(self):
        self.operated, self.now = Operated(), 0

    def change(self, id, state, xid="worker", **fields):
        self.now += 1
        changes = self.operated.changes.setdefault(id, [])
        if changes:
            last = changes[-1]
            fields = {"kind": last.kind, "n": last.n, "attempt": last.attempt} | fields
        changes.append(Change(id, state, self.now, self.now, xid, finished_at=self.now, **fields))

    def start(self, id):
        attempt = self.operated.changes[id][-1].attempt + 1
        self.change(id, "running", attempt=attempt, owner=f"{id}:{attempt}")
        job = self.operated.changes[id][-1]
        self.operated.runs.append(Run(1, self.now, id, job.owner, job.kind, 0, job.n, self.now))
        return self.operated.runs[-1]

    def complete(self, run, value=0):
        run.end = self.now + 0.5
        self.change(run.id, "completed", owner=run.token, result=[run.token, value])

    def completed(self, id, kind, n=0):
        self.change(id, "available", kind=kind, n=n)
        self.complete(self.start(id), n)

    def act(self, verb, id, ending="at once", states=None, **fields):
        """Lasts until just after the next change."""
        action = Action(self.now + 0.5, verb, [id], states, ending, end=self.now + 1.5, **fields)
        self.operated.actions.append(action)

    def write(self, run, step_xid="handler"):
        self.now += 1
        self.operated.ledger.append((run.id, run.token, "handler"))
        self.operated.steps.append((self.now, run.id, run.token, step_xid))


def retry_of_another_job(script, wrong):
    script.completed(1, "part")
    script.act("retry", 2 if wrong else 1)
    script.change(1, "available")
    script.complete(script.start(1))


def one_retry_that_reruns_twice(script, wrong):
    script.completed(1, "part")
    script.operated.actions += [Action(0, "retry", [1], None, "at once") for _ in range(2 - wrong)]
    for _ in range(2):
        script.change(1, "available")
        script.complete(script.start(1))


def delete_in_another_state(script, wrong):
    script.completed(1, "part")
    script.act("delete", 1, states=["running" if wrong else "completed"])
    script.change(1, "gone")


def early_pruning(script, wrong):
    script.completed(1, "twin")
    script.now += 0 if wrong else RETENTION
    script.change(1, "gone")


def pruning_of_a_needed_part(script, wrong):
    script.completed(1, "part")
    if not wrong:
        script.completed(2, "total")
    script.now += RETENTION
    script.change(1, "gone")


def cancel_that_outlives_its_rollback(script, wrong):
    script.change(1, "available", kind="part")
    script.act("cancel", 1, "roll back" if wrong else "commit", xid=None if wrong else "own")
    script.change(1, "available", xid="own", cancel_requested=True)
    script.change(1, "cancelled", xid="own")


def miscounted_delete(script, wrong):
    script.completed(1, "part")
    script.act("delete", 1, "commit", xid="own", count=0 if wrong else 1)
    script.change(1, "gone", xid="own")


def lost_insert(script, wrong):
    script.completed(1, "part")
    script.operated.inserted = {1, 2} if wrong else {1}


def job_left_running(script, wrong):
    script.change(1, "available", kind="part")
    run = script.start(1)
    if not wrong:
        script.complete(run)


def fan_in_cancelled_with_its_part_intact(script, wrong):
    script.completed(1, "part")
    script.change(2, "pending", kind="total")
    if not wrong:
        script.act("delete", 1)
        script.change(1, "gone")
    script.change(2, "cancelled")


def fan_in_discarded_without_naming_its_part(script, wrong):
    script.completed(1, "part")
    script.change(2, "available", kind="total")
    script.act("delete", 1)
    script.change(1, "gone")
    script.start(2)
    script.change(2, "discarded", error="no" if wrong else "job 2 depends on job 1, which")


def uncounted_start(script, wrong):
    script.change(1, "available", kind="part")
    script.start(1)
    script.change(1, "available", attempt=0, crashes=0 if wrong else 1)
    script.change(1, "running", attempt=1, owner="second")
    script.operated.runs.append(run := Run(2, script.now, 1, "second", "part", 0, 0))
    script.complete(run)


def result_of_a_former_owner(script, wrong):
    script.change(1, "available", kind="part")
    first, second = script.start(1), script.start(1)
    script.complete(first if wrong else second)


def retry_beside_a_twin(script, wrong):
    script.completed(1, "twin")
    script.change(2, "available", kind="twin", n=0 if wrong else 1)
    script.act("retry", 1)
    script.change(1, "available")
    for id in 1, 2:
        script.complete(script.start(id))


def handler_that_outlives_its_twin_key(script, wrong):
    script.completed(1, "twin")
    script.completed(2, "twin")
    script.operated.runs[0].end = script.now
    script.operated.runs[0].is_excused = not wrong


def partial_sum(script, wrong):
    script.completed(1, "part", 3)
    script.completed(2, "part", 4)
    script.change(3, "available", kind="total", n=7)
    script.complete(script.start(3), 3 if wrong else 7)


def early_fan_in(script, wrong):
    for id, kind in enumerate(["total", "part"] if wrong else ["part", "total"]):
        script.completed(id, kind)


def row_apart_from_its_step(script, wrong):
    script.change(1, "available", kind="ledger")
    script.write(run := script.start(1), "another" if wrong else "handler")
    script.complete(run, run.token)


def completion_with_no_row(script, wrong, rows=0):
    script.change(1, "available", kind="ledger")
    run = script.start(1)
    for _ in range(rows if wrong else 1):
        script.write(run)
    script.complete(run, run.token)


def completion_with_two_rows(script, wrong):
    completion_with_no_row(script, wrong, rows=2)


def step_repeated_by_a_rollback(script, wrong):
    script.change(1, "available", kind="ledger")
    first, second = script.start(1), script.start(1)
    script.operated.send_stored[1, first.token] = first.start
    script.operated.send_ran = {(1, first.token), (1, (second if wrong else first).token)}
    script.write(second)
    script.complete(second, second.token)


CASES = {
    retry_of_another_job: "only_an_action_retries_cancels_or_deletes",
    one_retry_that_reruns_twice: "only_an_action_retries_cancels_or_deletes",
    delete_in_another_state: "only_an_action_retries_cancels_or_deletes",
    early_pruning: "only_an_action_retries_cancels_or_deletes",
    pruning_of_a_needed_part: "only_an_action_retries_cancels_or_deletes",
    cancel_that_outlives_its_rollback: "a_rolled_back_action_has_no_effect",
    miscounted_delete: "a_confirmed_action_did_what_it_said",
    lost_insert: "each_operated_job_ends_for_a_cause",
    job_left_running: "each_operated_job_ends_for_a_cause",
    fan_in_cancelled_with_its_part_intact: "each_operated_job_ends_for_a_cause",
    fan_in_discarded_without_naming_its_part: "each_operated_job_ends_for_a_cause",
    uncounted_start: "no_operated_job_runs_again_without_a_cause",
    result_of_a_former_owner: "only_the_owner_finishes_an_operated_job",
    retry_beside_a_twin: "twins_never_overlap",
    handler_that_outlives_its_twin_key: "twins_never_overlap",
    partial_sum: "a_fan_in_has_every_part",
    early_fan_in: "a_fan_in_has_every_part",
    row_apart_from_its_step: "a_step_commits_with_its_row",
    completion_with_no_row: "a_step_commits_with_its_row",
    completion_with_two_rows: "a_step_commits_with_its_row",
    step_repeated_by_a_rollback: "a_rollback_repeats_no_other_step",
}


@pytest.mark.parametrize("case", CASES)
def test_the_checker_tells_a_wrong_history_from_a_right_one(case):
    right, wrong = Script(), Script()
    case(right, wrong=False)
    case(wrong, wrong=True)
    assert operated_violations(right.operated) == {}
    assert CASES[case] in operated_violations(wrong.operated)
