"""The time from SIGTERM to the end of an idle process. A job is one start and stop."""

import statistics
import time

from benchmarks.web import process

SETTLE_SECONDS = 0.3


def measure(trial, jobs):
    database = {"TRIOQUEUE_DATABASE_URL": trial.url}
    figures = {}
    for name, module, environment in [
        ("no database", "idle", {}),
        ("worker", "idle", database),
        ("FastAPI and worker", "orders", database),
    ]:
        times = [_exit_ms(module, environment) for _ in range(jobs)]
        figures[f"{name}, p50 ms"] = statistics.median(times)
        figures[f"{name}, max ms"] = max(times)
    return figures


def _exit_ms(module, environment):
    with process.run_app(module, **environment) as server:
        time.sleep(SETTLE_SECONDS)
        return 1000 * server.stop()
