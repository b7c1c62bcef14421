"""Upgrades the latest release's schema while a worker and a producer of that release are busy.

The children import this module with the release as `trioqueue`, so it uses nothing newer at import.
"""

import tempfile
import threading
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import psycopg

import trioqueue
from benchmarks import release
from benchmarks.child import BenchmarkError
from benchmarks.shape import PLAIN

# Long enough for the upgrade's waits for a lock to reach their full length.
LONGEST_HOLD = 16
MARGIN = 0.5  # seconds of load before the upgrade, and after it

# For the release's tables; `history` fills today's.
FINISHED = """
    insert into trioqueue.finished_job (
        id, created_at, run_at, started_at, finished_at, state, priority, attempt, max_attempts,
        interruptions, crashes, kind, queue, args
    )
    select nextval('trioqueue.job_id_seq'), now(), now(), now(), now(), 'completed', 0, 1, 25, 0, 0,
           'kind0', 'queue0', '{"n":' || n || '}'
    from generate_series(1, %s) as n
"""
# No job needs `migration`, so a wait for it would show nothing.
TABLES = """
    select string_agg('trioqueue.' || tablename, ', ') from pg_tables
    where schemaname = 'trioqueue' and tablename <> 'migration'
"""
LONGEST_WAIT = """
    select extract(epoch from max(started_at - created_at))::float8
    from trioqueue.finished_job where id > %s
"""


def measure(trial, jobs):
    hold = min(LONGEST_HOLD, 1 + jobs // 10_000)
    figures = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        release.unpack(folder)
        for case, obstacle in [
            ("undisturbed", nullcontext()),
            (f"tables held for {hold} s", _holding_the_tables(trial, hold)),
        ]:
            _fill(trial, folder, jobs)
            measured = _upgrade(trial, folder, jobs, obstacle)
            figures |= {f"{figure}, {case}": 1000 * seconds for figure, seconds in measured.items()}
    return figures


def _fill(trial, folder, jobs):
    from benchmarks import history

    trial.execute("drop schema trioqueue cascade")
    with _spawn_released(trial, folder, install) as child:
        if not Path(child.receive()).is_relative_to(folder):
            raise BenchmarkError("the child did not import the released commit")
    trial.execute(FINISHED, [jobs])
    history.let_settle(trial)


def _upgrade(trial, folder, jobs, obstacle):
    stop = folder / "stop"
    stop.unlink(missing_ok=True)
    with (
        _spawn_released(trial, folder, work) as worker,
        _spawn_released(trial, folder, insert_until, stop) as producer,
    ):
        for child in worker, producer:
            child.wait_until_ready()
            child.start()
        while not trial.value(f"select max(id) > {jobs} from trioqueue.finished_job"):
            time.sleep(0.01)
        began = trial.value("select last_value from trioqueue.job_id_seq")
        time.sleep(MARGIN)
        with obstacle:
            start = time.perf_counter()
            applied = trial.system.run(trioqueue.App(trial.url).migrate)
            seconds = time.perf_counter() - start
        if not applied:
            raise BenchmarkError("there was nothing to upgrade")
        time.sleep(MARGIN)
        stop.touch()
        inserted, longest_insert = producer.receive()
        trial.wait_until_finished()
    trial.verify(completed=jobs + inserted)
    [(longest_wait,)] = trial.execute(LONGEST_WAIT, [began])
    return {
        "ms for the longest insert": longest_insert,
        "ms for the longest pick-up": longest_wait,
        "ms to upgrade": seconds,
    }


def _spawn_released(trial, folder, role, *args):
    with release.first_on_path(folder):
        return trial.spawn(role, *args)


@contextmanager
def _holding_the_tables(trial, seconds):
    """As open transactions that have written to them do.

    The jobs are held for longer, so the upgrade has to wait for them whatever it waits for first.
    """
    with (
        _holding(trial.url, trial.value(TABLES), seconds / 2),
        _holding(trial.url, "trioqueue.jobs", seconds),
    ):
        yield


@contextmanager
def _holding(url, relations, seconds):
    with psycopg.connect(url) as conn:
        conn.execute(f"lock table {relations} in row exclusive mode")  # with a view, its tables
        timer = threading.Timer(seconds, conn.commit)
        timer.start()
        try:
            yield
        finally:
            timer.join()


async def install(system, url, parent):
    await system.install(url)
    return trioqueue.__file__


async def work(system, url, parent):
    await system.work(url, PLAIN, lambda n: None, parent.wait_for_start)


async def insert_until(system, url, parent, stop):
    """Inserts one job after another. Returns how many, and the seconds that the slowest took."""
    count, longest = 0, 0.0
    async with system.producers(url, 1, PLAIN) as [producer]:
        parent.wait_for_start()
        while not stop.exists():
            start = time.perf_counter()
            await producer.insert(count)
            count, longest = count + 1, max(longest, time.perf_counter() - start)
    return count, longest
