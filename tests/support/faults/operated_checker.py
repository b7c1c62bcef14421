"""The promises for jobs that an operator may touch. Each takes a `history.Operated`."""

import itertools
import math
from collections import Counter, defaultdict

from support.faults.service import RETENTION
from support.fleet import grouped

# For comparing the server's clock with the journals'.
_SLACK = 0.01


def _verb(before, change):
    """The action that such a change needs, if any does."""
    if change.state == "gone":
        return "delete"
    if before.is_final:
        return "retry"
    if change.cancel_requested and not before.cancel_requested:
        return "cancel"
    return None


def _can_have_made(action, change):
    if action.ending == "at once":
        return action.start - _SLACK <= change.at <= action.end + _SLACK
    return action.xid == change.xid


def _by_job(actions):
    found = defaultdict(list)
    for action in actions:
        for id in action.ids:
            found[id].append(action)
    return found


def _batches(operated, kind):
    """By batch, the changes of its jobs of this kind, in order."""
    changes = [each for job in operated.changes.values() for each in job if each.kind == kind]
    return defaultdict(list, grouped(sorted(changes, key=lambda each: each.serial), "batch"))


def _earlier(batches, change, *states):
    return [
        other
        for other in batches[change.batch]
        if other.serial < change.serial and other.state in states
    ]


def _unexplained(operated):
    """Each change that only an operator or pruning may make and neither did, with its verb."""
    actions, totals = _by_job(operated.actions), _batches(operated, "total")
    for id, changes in operated.changes.items():
        # An action changes a job once. One whose answer was lost may do so at any later time.
        unused = sorted(actions[id], key=lambda action: action.end)
        for before, change in itertools.pairwise(changes):
            if (verb := _verb(before, change)) is None:
                continue
            causes = [
                action
                for action in unused
                if action.verb == verb
                and _can_have_made(action, change)
                and (action.states is None or before.state in action.states)
            ]
            if causes:
                unused.remove(causes[0])
            elif not (verb == "delete" and _may_be_pruned(before, change, totals)):
                yield verb, change


def _may_be_pruned(before, change, totals):
    is_needed = (before.kind, before.state) == ("part", "completed") and not _earlier(
        totals, change, "completed", "cancelled", "gone"
    )
    return before.is_final and change.at >= before.finished_at + RETENTION and not is_needed


def only_an_action_retries_cancels_or_deletes(operated):
    for verb, change in _unexplained(operated):
        yield f"no {verb} explains {change}"


def a_rolled_back_action_has_no_effect(operated):
    undone = _by_job(
        action for action in operated.actions if action.ending != "at once" and not action.xid
    )
    for verb, change in _unexplained(operated):
        for action in undone[change.id]:
            if action.verb == verb and action.start <= change.at + _SLACK:
                yield f"{action} did not commit, but {change}"
    for action in operated.actions:
        if action.ending == "roll back" and action.xid:
            yield f"{action} was committed"


def a_confirmed_action_did_what_it_said(operated):
    for action in operated.actions:
        if action.ending == "commit" and action.end < math.inf and not action.xid:
            yield f"{action} was confirmed, but is not in the database"
        if action.count is None:
            continue
        made = [
            (change.id, _verb(before, change))
            for id in action.ids
            for before, change in itertools.pairwise(operated.changes.get(id, []))
            if _can_have_made(action, change)
        ]
        exact = {id for id, verb in made if verb == action.verb}
        # A retry also counts the waiting jobs that it brought forward.
        most = {id for id, _ in made} if action.verb == "retry" else exact
        # Without a transaction to go by, a change in that time may be another action's.
        if not (len(exact) if action.xid else 0) <= action.count <= len(most):
            yield f"{action} changed the jobs {sorted(exact)}"


def each_operated_job_ends_for_a_cause(operated):
    parts = _batches(operated, "part")
    for id in operated.inserted - operated.changes.keys():
        yield f"job {id} was confirmed, but never stored"
    for changes in operated.changes.values():
        if not (changes[-1].is_final or changes[-1].state == "gone"):
            yield f"{changes[-1]} did not finish"
        for before, change in itertools.pairwise(changes):
            if change.state == "cancelled":
                is_orphan = change.kind == "total" and _earlier(
                    parts, change, "cancelled", "discarded", "gone"
                )
                if not (before.cancel_requested or is_orphan):
                    yield f"nobody cancelled {change}"
            elif change.state == "discarded" and not _may_be_discarded(change, changes, parts):
                yield f"nothing explains {change}"


def _may_be_discarded(change, changes, parts):
    if change.kind != "total":
        return False
    if any(f"job {part.id}," in change.error for part in _earlier(parts, change, "gone")):
        return True
    # It fails while a part is being retried, and its own retry may give it just one attempt.
    finished = _earlier(parts, change, "completed", "cancelled", "discarded")
    was_disturbed = any(
        other.id == part.id and part.serial < other.serial < change.serial
        for part in finished
        for other in parts[change.batch]
    ) or any(each.is_final and each.serial < change.serial for each in changes)
    return was_disturbed and change.attempt >= change.max_attempts


def no_operated_job_runs_again_without_a_cause(operated):
    for id, runs in grouped(operated.runs, "id").items():
        changes = operated.changes.get(id, [])
        claims = {change.owner for change in changes if change.state == "running"}
        for token, starts in Counter(run.token for run in runs).items():
            if starts > (token in claims):
                yield f"job {id} started {starts} times as {token}, more than it was claimed"
        if changes:
            # A retry forgets the crashes.
            crashes = sum(
                max(change.crashes - before.crashes, 0)
                for before, change in itertools.pairwise(changes)
            )
            if len(runs) > changes[-1].attempt + changes[-1].interruptions + crashes:
                yield f"{changes[-1]} started {len(runs)} times"


def only_the_owner_finishes_an_operated_job(operated):
    ran = {(run.id, run.token) for run in operated.runs}
    for changes in operated.changes.values():
        for before, change in itertools.pairwise(changes):
            if change.state == "completed" and not (
                before.state == "running"
                and change.result
                and change.result[0] == before.owner
                and (change.id, before.owner) in ran
            ):
                yield f"{change} lacks the result of the attempt that owned it"
    for id, token, state in operated.told:
        if (token, state) not in [(c.owner, c.state) for c in operated.changes.get(id, [])]:
            yield f"{token} was told that job {id} is {state}, but that was not stored"


def twins_never_overlap(operated):
    twins = [change for batch in _batches(operated, "twin").values() for change in batch]
    holders = {}
    for change in sorted(twins, key=lambda change: change.serial):
        if change.is_final or change.state == "gone":
            if holders.get(change.n) == change.id:
                del holders[change.n]
        elif (holder := holders.setdefault(change.n, change.id)) != change.id:
            yield f"{change} is unfinished beside its twin, job {holder}"
    # Deleting a job frees its key at once, while its handler is still being cancelled.
    gone_at = {change.id: change.at for change in twins if change.state == "gone"}
    bound = [run for run in operated.runs if run.kind == "twin" and not run.is_excused]
    for runs in grouped(bound, "n").values():
        busy_until = -math.inf
        for run in runs:
            if (end := min(run.end, gone_at.get(run.id, math.inf))) >= run.start:
                if run.start < busy_until:
                    yield f"{run} overlaps a twin"
                busy_until = max(busy_until, end)


def a_fan_in_has_every_part(operated):
    parts = _batches(operated, "part")
    for batch, changes in _batches(operated, "total").items():
        for change in changes:
            if change.state == "completed" and change.result and change.result[1] != change.n:
                yield f"{change} has the wrong sum"
            completed = {part.id for part in _earlier(parts, change, "completed")}
            if change.state == "running" and completed != {part.id for part in parts[batch]}:
                yield f"{change} started when only {sorted(completed)} had completed"


def a_step_commits_with_its_row(operated):
    rows, steps = Counter(operated.ledger), Counter(step[1:] for step in operated.steps)
    yield from (f"the row {row} has no step in its transaction" for row in rows - steps)
    yield from (f"the step {step} has no row in its transaction" for step in steps - rows)
    written = defaultdict(list)
    for serial, id, token, _ in operated.steps:
        written[id].append((serial, token))
    for id, changes in operated.changes.items():
        if changes[0].kind != "ledger":
            continue
        # Only the retry of a completed job clears its steps.
        since = 0
        for change in changes:
            if change.state == "completed":
                tokens = [token for serial, token in written[id] if since < serial < change.serial]
                if change.result and tokens != change.result[1:]:
                    yield f"{change} has the rows {tokens}"
                since = change.serial
        if (count := sum(serial > since for serial, _ in written[id])) > 1:
            yield f"{changes[-1]} has {count} rows"


def a_rollback_repeats_no_other_step(operated):
    bound = [run for run in operated.runs if run.kind == "ledger" and not run.is_excused]
    for id, runs in grouped(bound, "id").items():
        completions = [c.at for c in operated.changes.get(id, []) if c.state == "completed"]
        for earlier, run in itertools.combinations(runs, 2):
            if (
                operated.send_stored.get((id, earlier.token), math.inf) < run.start
                and (id, run.token) in operated.send_ran
                and not any(earlier.start - _SLACK < at < run.start + _SLACK for at in completions)
            ):
                yield f"{run} repeated the step that {earlier} had stored"


PROMISES = [
    only_an_action_retries_cancels_or_deletes,
    a_rolled_back_action_has_no_effect,
    a_confirmed_action_did_what_it_said,
    each_operated_job_ends_for_a_cause,
    no_operated_job_runs_again_without_a_cause,
    only_the_owner_finishes_an_operated_job,
    twins_never_overlap,
    a_fan_in_has_every_part,
    a_step_commits_with_its_row,
    a_rollback_repeats_no_other_step,
]
