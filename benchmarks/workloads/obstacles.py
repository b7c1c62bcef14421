"""A backlog beside what slows other queues down, as a share of the rate without it."""

import psycopg

from benchmarks import history, roles
from benchmarks.workloads.backlog import cleared, plain_rate

# Asked once every handler has been called.
LAST_DUE = (
    "select (select id from trioqueue.job where queue = 'queue0' and state = 'running' limit 1)"
)


def measure(trial, jobs):
    plain = plain_rate(trial, jobs)
    seconds = {}
    for name, obstacle in [
        ("behind an open snapshot", open_snapshot),
        (f"with {10 * jobs:,} finished jobs kept", finished_jobs),
        (f"with {2 * jobs:,} future jobs", future_jobs),
    ]:
        seconds[name] = obstacle(trial, jobs).seconds
        trial.start_afresh()
    return {"jobs/s, plain": plain} | {
        f"% {name}": 100 * jobs / taken / plain for name, taken in seconds.items()
    }


def open_snapshot(trial, jobs):
    with psycopg.connect(trial.url) as conn:
        conn.execute("set transaction isolation level repeatable read; select txid_current()")
        return cleared(trial, jobs)


def finished_jobs(trial, jobs):
    completed = history.add_finished(trial, 10 * jobs)
    history.let_settle(trial)
    trial.call(roles.insert_in_batches, jobs)
    done = trial.clear(roles.work, jobs)
    trial.verify(completed=completed + jobs)
    return done


def future_jobs(trial, jobs):
    history.add_waiting(trial, 2 * jobs, hours=24)
    history.let_settle(trial)
    trial.call(roles.insert_in_batches, jobs)
    done = trial.clear(roles.work, jobs, last=LAST_DUE)
    trial.verify(completed=jobs)
    return done
