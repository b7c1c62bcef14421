"""Fills trioqueue's tables directly, with more jobs than there is time to work."""

from trioqueue.store.sql import Sql


def _fill(template):
    # Not at import: the last release's processes import this module too, and have no `fill`.
    return Sql("trioqueue").fill(template)


_FINISHED = """
    insert into trioqueue.finished_job (
        id, created_at, run_at, started_at, finished_at, state, priority, attempt, max_attempts,
        interruptions, crashes, kind, queue, args, errors
    )
    select nextval('trioqueue.job_id_seq'), at, at, at, at, state::trioqueue.state, 0, 1, 25, 0, 0,
           'kind' || n %% %(kinds)s, 'queue' || n %% %(kinds)s %% 5, '{"n":' || n || '}',
           case when state = 'discarded'
                then {schema}.add_error(null, 1, 'ValueError: no', 'Traceback') end
    from generate_series(1, %(jobs)s) as n,
         lateral (select now() - interval '20 hours' * (1 - n::float8 / %(jobs)s)) as time (at),
         lateral (select case when n %% 997 = 0 then 'discarded' else 'completed' end) as _ (state)
"""
_WAITING = """
    insert into trioqueue.job (run_at, state, priority, max_attempts, kind, queue, args)
    select at, {schema}.waiting_state(at), 0, 25,
           'kind' || n %% %(kinds)s, 'queue' || n %% %(kinds)s %% 5, '{"n":' || n || '}'
    from generate_series(1, %(jobs)s) as n,
         lateral (select now() + %(hours)s * interval '1 hour' * (1 + n / 1e6)) as time (at)
"""


def add_finished(trial, jobs, kinds=1):
    """One in 997 is discarded. Returns how many are completed."""
    trial.execute(_fill(_FINISHED), {"jobs": jobs, "kinds": kinds})
    return jobs - jobs // 997


def add_waiting(trial, jobs, kinds=1, hours=0):
    trial.execute(_fill(_WAITING), {"jobs": jobs, "kinds": kinds, "hours": hours})


def let_settle(trial):
    """Does now what the server would otherwise do in the middle of the measurement."""
    trial.execute("vacuum analyze")
    trial.execute("checkpoint")
