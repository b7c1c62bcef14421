"""A worker's memory, read from outside its process."""

import sys
import time

import pytest

from support.apps import private, sql
from support.processes import script, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")

WORKER = """
import logging, attrs, trio, trioqueue

logging.disable()
app = trioqueue.App(retry=lambda job: 0)

@trioqueue.job("work")
@attrs.frozen
class Work:
    n: int
    text: str = ""

@app.handler(Work)
async def work(job):
    if job.args.n % 100 == 0 and job.attempt == 1:
        raise ValueError(job.args.n)
    return job.args.text or None

@app.task(daemon=True)
async def never_read_events():
    async with app.events():
        print("ready")
        await trio.sleep_forever()

app.run_blocking()
"""


@pytest.fixture
def start(reaped, tmp_path, schema, database_url):
    def start(url=database_url):
        settings = {"TRIOQUEUE_DATABASE_URL": url, "TRIOQUEUE_SCHEMA": schema}
        worker = reaped(script(WORKER, tmp_path, **settings))
        worker.expect("ready")
        return worker

    return start


@pytest.fixture
def load(database_url, schema):
    def load(jobs, size=0):
        sql(
            database_url,
            f"""
            select {private(schema, "insert_jobs")}(jsonb_build_array(jsonb_build_object(
                'options', jsonb_build_object(
                    'kind', 'work', 'queue', 'default', 'priority', 0, 'max_attempts', 2
                ),
                'joined_args',
                string_agg(format('{{"n":%s,"text":"%s"}}', n, repeat('x', {size})), chr(30))
            ))) is null
            from generate_series(1, {jobs}) as n group by n / {10**7 // (size + 100)}
            """,
        )

    return load


@pytest.fixture
def is_done(database_url, schema):
    return lambda: sql(database_url, f"select max(id) from {schema}.job") == [(None,)]


def peak_mib(worker):
    with open(f"/proc/{worker.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


@pytest.mark.timeout(300)
def test_it_stays_flat_over_a_million_jobs_with_failures_and_a_stalled_reader(start, load, is_done):
    worker, peaks = start(), []
    for _ in range(10):
        load(100_000)
        wait_until(is_done)
        peaks.append(peak_mib(worker))
    print(peaks)
    assert peaks[-1] < peaks[2] + 10


def test_large_args_and_results_are_bounded_in_bytes(start, load, is_done):
    worker = start()
    before = peak_mib(worker)
    load(3000, size=200_000)  # 600 MB
    wait_until(is_done)
    print(before, peak_mib(worker))
    assert peak_mib(worker) < before + 200


def test_claiming_stops_while_results_cannot_be_saved(
    start, load, is_done, proxy, database_url, schema
):
    worker = start(proxy.url)
    proxy.freeze(b"save_outcomes")
    load(50_000)
    running = f"select count(*) from {schema}.job where state = 'running'"
    wait_until(lambda: sql(database_url, running)[0][0])
    time.sleep(2)  # enough to claim them all
    assert sql(database_url, running)[0][0] < 10_000
    proxy.thaw()
    wait_until(is_done)
    assert worker.stop() == 0
