"""One connection inserts jobs in batches of 1,000, with a commit for each batch."""

from benchmarks import roles


def measure(trial, jobs):
    wal = trial.wal_position()
    seconds = trial.call(roles.insert_in_batches, jobs)
    figures = {"inserts/s": jobs / seconds, "WAL bytes/job": (trial.wal_position() - wal) / jobs}
    trial.verify(waiting=jobs)
    return figures
