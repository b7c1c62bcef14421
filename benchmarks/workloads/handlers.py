"""Backlogs whose handlers do something other than return."""

import logging
import os

import trioqueue
from benchmarks import roles
from benchmarks.child import BenchmarkError
from benchmarks.shape import PlannedFailure

NOT_YET_FAILED = "select max(id) from trioqueue.job where state <> 'retryable'"
FAILED_ONCE = "select count(*) from trioqueue.jobs where state = 'retryable' and attempt = 1"


def measure_completing(trial, jobs):
    figures = _clear(trial, complete, jobs)
    trial.verify(completed=jobs)
    return figures


def measure_failing(trial, jobs):
    figures = _clear(trial, fail, jobs, NOT_YET_FAILED)
    if (failed := trial.value(FAILED_ONCE)) != jobs:
        raise BenchmarkError(f"expected {jobs} jobs that have failed once, but found {failed}")
    return figures


def _clear(trial, role, jobs, last=""):
    trial.call(roles.insert_in_batches, jobs)
    done = trial.clear(role, jobs, last=last)
    return {"jobs/s": jobs / done.seconds, "worker CPU µs/job": done.cpu_seconds / jobs * 1e6}


async def complete(system, url, parent, jobs):
    app, count = trioqueue.App(url), roles.counter(parent, jobs)

    @app.handler(system.Noop)
    async def handler(job):
        async with app.transaction() as conn:
            await job.complete(conn)
        count(job.args.n)

    await system.serve(app, parent.wait_for_start)


async def fail(system, url, parent, jobs):
    """Counts the log's records in place of the calls, so the run ends only if each is logged."""
    app, count = trioqueue.App(url, retry=lambda job: 3600), roles.counter(parent, jobs)

    class Counting(logging.FileHandler):
        """Formats and writes each record, and then counts it."""

        def emit(self, record):
            super().emit(record)
            count(record)

    logging.disable(logging.NOTSET)
    logging.basicConfig(handlers=[Counting(os.devnull)])

    @app.handler(system.Noop)
    async def handler(job):
        raise PlannedFailure(job.args.n)

    await system.serve(app, parent.wait_for_start)
