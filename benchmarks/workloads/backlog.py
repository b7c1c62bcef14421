"""Workers clear a backlog of jobs that was inserted and analysed beforehand."""

from benchmarks import network, roles
from benchmarks.shape import PLAIN


def cleared(trial, jobs, shape=PLAIN, url=None):
    trial.call(roles.insert_in_batches, jobs, shape)
    done = trial.clear(roles.work, jobs, shape, url=url)
    # Without history, the proof is what `clear` waited for: every call, and an empty job table.
    if shape.keep_completed is None:
        trial.verify(completed=jobs)
    return done


def plain_rate(trial, jobs):
    """The yardstick of the workloads that have no peer. Leaves an empty database."""
    seconds = cleared(trial, jobs).seconds
    trial.start_afresh()
    return jobs / seconds


def measure(trial, jobs, shape=PLAIN, url=None):
    done = cleared(trial, jobs, shape, url)
    return {
        "jobs/s": jobs / done.seconds,
        "worker CPU µs/job": done.cpu_seconds / jobs * 1e6,
        "WAL bytes/job": done.wal_bytes / jobs,
        "peak RSS MiB": done.peak_memory_mib,
    }


def measure_over_a_network(trial, jobs):
    with network.delayed(trial, 0.002) as url:
        return measure(trial, jobs, url=url)


def measure_processes(trial, jobs):
    one = _rate_of(1, trial, jobs)
    trial.start_afresh()
    return {"jobs/s, 1 process": one, "% with 8": 100 * _rate_of(8, trial, jobs) / one}


def _rate_of(processes, trial, jobs):
    trial.call(roles.insert_in_batches, jobs)
    seconds = trial.clear_together(processes, roles.work, jobs)
    trial.verify(completed=jobs)
    return jobs / seconds
