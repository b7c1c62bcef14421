"""graphile-worker. Its producers and workers run in Node, from the script of the same name."""

from functools import partial

from benchmarks.node import NodeChild

_JOBS = "graphile_worker._private_jobs"

LAST_UNFINISHED = f"select max(id) from {_JOBS}"
COUNT_WAITING = f"select count(*) from {_JOBS} where locked_at is null"
# It deletes a job that succeeds, and only such a job, so count the ids that are gone.
COUNT_COMPLETED = f"""
    select pg_sequence_last_value(pg_get_serial_sequence('{_JOBS}', 'id')) - count(*) from {_JOBS}
"""
SHARE = 1

spawn = partial(NodeChild, "graphile_worker.mjs")
