"""What a worker with nothing to do costs, on 1 queue and on 100."""

import time

from benchmarks import roles
from benchmarks.shape import Shape

# Each of the engine's statements is a transaction.
TRANSACTIONS = """
    select xact_commit + xact_rollback from pg_stat_database where datname = current_database()
"""
WARM_UP = 3


def measure(trial, seconds):
    figures = {}
    for queues in 1, 100:
        with trial.spawn(roles.work, 1, Shape(kinds=queues, queues=queues)) as worker:
            worker.wait_until_ready()
            worker.start()
            time.sleep(min(WARM_UP, seconds))
            queries, cpu = trial.value(TRANSACTIONS), worker.cpu_seconds()
            time.sleep(seconds)
            cpu, queries = worker.cpu_seconds() - cpu, trial.value(TRANSACTIONS) - queries
        figures[f"% of a core, {queues} queues"] = 100 * cpu / seconds
        figures[f"queries/s, {queues} queues"] = queries / seconds
    return figures
