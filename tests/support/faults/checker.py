"""Each function is one promise, and yields the ways in which a history breaks it."""

import itertools
from collections import Counter, defaultdict

from support.faults import operated_checker
from support.faults.service import GLOBAL_LIMIT, RATE, TICK
from support.fleet import grouped, most_at_once


def no_committed_job_is_lost(history):
    stored = Counter(job.batch for job in history.jobs.values())
    for _, _, batch in history.entries["committed"]:
        if batch not in history.receipts:
            yield f"transaction {batch} was confirmed, but is not in the database"
    for batch, count in history.receipts.items():
        if stored[batch] != count:
            yield f"transaction {batch} made {count} jobs, but {stored[batch]} are stored"
    ran = {run.id for run in history.runs}
    # No job here kills its process, so however many crashes one has, none may be discarded.
    for job in history.jobs.values():
        is_last_tick = job.kind == "tick" and job.n * TICK > history.calm_from - 4
        if job.state == "completed" and job.id not in ran:
            yield f"{job} never ran"
        elif job.state != "completed" and not is_last_tick:
            yield f"{job} did not complete"


def no_rolled_back_job_runs(history):
    meant = {batch for _, _, batch, _ in history.entries["committing"]}
    for run in history.runs:
        if run.kind != "tick" and not (run.batch in meant and run.batch in history.receipts):
            yield f"{run} was never committed"


def no_job_runs_again_without_a_cause(history):
    for id, starts in Counter(run.id for run in history.runs).items():
        if id in history.jobs and starts > history.jobs[id].allowed_starts:
            yield f"{history.jobs[id]} started {starts} times"


def each_effect_is_applied_once(history):
    applied = defaultdict(list)
    for id, token in history.effects:
        applied[id].append(token)
    for job in history.jobs.values():
        if job.kind == "effect" and applied[job.id] != [job.owner] * (job.state == "completed"):
            yield f"{job} has the effects {applied[job.id]}"


def only_the_owner_finishes_a_job(history):
    for job in history.jobs.values():
        if job.state == "completed" and job.result != job.owner:
            yield f"{job} has another attempt's result"


def no_final_state_reverts(history):
    for _, _, id, token, state in history.entries["finished"]:
        if (job := history.jobs.get(id)) is None or (job.state, job.owner) != (state, token):
            yield f"{token} was told that job {id} is {state}, but it is {job}"
    for run in history.runs:
        finished_at = run.id in history.jobs and history.jobs[run.id].finished_at
        if finished_at and run.start > finished_at + 0.1 and not run.is_excused:
            yield f"{run} started after its job had finished"


def _bound(history, kind):
    return [run for run in history.runs if kind in run.kind and not run.is_excused]


def each_key_keeps_its_order(history):
    # A commit whose answer was lost may overlap the next, and then either order will do.
    confirmed = {batch for _, _, batch in history.entries["committed"]}
    for deliveries in grouped(_bound(history, "@notes"), "kind").values():
        for runs in grouped(deliveries, "n").values():
            latest = 0
            for before, run in itertools.pairwise(runs):
                latest = max(latest, before.batch)
                if run.start < before.end:
                    yield f"{run} overlaps {before}"
                if run.batch < latest and run.batch in confirmed:
                    yield f"{run} came after a message of transaction {latest}"


def limits_hold(history):
    limited = _bound(history, "limited")
    if (most := most_at_once(limited)) > GLOBAL_LIMIT:
        yield f"{most} limited jobs ran at once"
    for key, runs in grouped(limited, "n").items():
        if most_at_once(runs) > 1:
            yield f"limited jobs of key {key} overlapped"
    rated = _bound(history, "rated")
    for first, last in zip(rated, rated[RATE.limit :], strict=False):
        if last.start - first.start < RATE.per:
            yield f"{RATE.limit + 1} starts lie between {first} and {last}"


def each_tick_has_one_job(history):
    ticks = Counter(job.n for job in history.jobs.values() if job.kind == "tick")
    yield from (f"tick {tick} has {jobs} jobs" for tick, jobs in ticks.items() if jobs > 1)
    for tick in range(int(history.calm_from / TICK) + 1, max(ticks)):
        if tick not in ticks:
            yield f"tick {tick} has no job, though nothing was wrong"


def a_stored_step_is_not_run_again(history):
    stored_at, began = {}, {(run.id, run.token): run for run in _bound(history, "stepped")}
    for _, at, id in history.entries["step stored"]:
        stored_at[id] = min(at, stored_at.get(id, at))
    for _, _, id, token in history.entries["step ran"]:
        if (run := began.get((id, token))) and run.start > stored_at.get(id, run.start):
            yield f"{run} ran a step that was already stored"


def dependants_wait(history):
    for run in history.runs:
        parent = run.kind == "dependant" and history.jobs.get(run.n)
        if parent and (parent.state != "completed" or parent.finished_at > run.start + 0.01):
            yield f"{run} started before {parent} had completed"


def no_unique_insert_is_swallowed(history):
    last_start = {run.n: run.start for run in history.runs if run.kind == "refresh"}
    for _, at, batch, value in history.entries["committing"]:
        if batch in history.receipts and last_start.get(value, 0) < at:
            yield f"no job for {value} started after transaction {batch} had asked for one"


def no_process_crashes(history):
    yield from history.tracebacks


PROMISES = [
    no_committed_job_is_lost,
    no_rolled_back_job_runs,
    no_job_runs_again_without_a_cause,
    each_effect_is_applied_once,
    only_the_owner_finishes_a_job,
    no_final_state_reverts,
    each_key_keeps_its_order,
    limits_hold,
    each_tick_has_one_job,
    a_stored_step_is_not_run_again,
    dependants_wait,
    no_unique_insert_is_swallowed,
    no_process_crashes,
]


def violations(history):
    """By promise, the first few."""
    return _broken(PROMISES, history) | operated_violations(history.operated)


def operated_violations(operated):
    return _broken(operated_checker.PROMISES, operated)


def _broken(promises, history):
    found = {each.__name__: list(itertools.islice(each(history), 5)) for each in promises}
    return {name: examples for name, examples in found.items() if examples}
