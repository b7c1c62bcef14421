"""The dashboard and the commands over a large database, and what an open dashboard costs."""

import re
import statistics
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx

from benchmarks import history, roles
from benchmarks.shape import Shape

KINDS = 20
SHAPE = Shape(kinds=KINDS, queues=5)
REPEATS = 5

# The commands `jobs list`, `queues`, `topics`, `schedules` and `workers` make the same calls.
PAGES = [
    *("/", "/?window=86400&queue=queue1", "/queues", "/topics", "/schedules", "/workers"),
    *("/jobs", "/jobs/1", "/jobs?after=1000", "/dead-letters?topic=notes&subscription=reader"),
    *(f"/jobs?state={state}" for state in ("available", "running", "completed", "discarded")),
    *(f"/jobs?{name}=absent" for name in ("queue", "kind", "key", "tag")),
    "/jobs?queue=queue1&kind=kind6&state=discarded",
    "/jobs?queue=queue1&kind=kind7",
    "/confirm?action=retry&state=discarded",
]


@contextmanager
def dashboard(url):
    command = [sys.executable, "-m", "trioqueue", "ui", "--database", url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, token = re.search(
                r"(http\S+)/\?token=(\S+)", server.stdout.readline()
            ).groups()
            headers = {"authorization": f"Bearer {token}"}
            with httpx.Client(base_url=address, headers=headers, trust_env=False) as client:
                yield client
        finally:
            server.terminate()


def _ms(function, *args):
    start = time.perf_counter()
    function(*args)
    return 1000 * (time.perf_counter() - start)


def _median_ms(function, *args):
    return statistics.median(_ms(function, *args) for _ in range(REPEATS))


def measure(trial, finished):
    history.add_finished(trial, finished, KINDS)
    history.add_waiting(trial, finished // 4, KINDS)
    trial.execute("insert into trioqueue.subscription values ('notes', 'reader', default, 1)")
    history.let_settle(trial)
    with dashboard(trial.url) as client:
        times = {
            path: _median_ms(lambda p: client.get(p).raise_for_status(), path) for path in PAGES
        }
        figures = {f"ms, {path}": ms for path, ms in times.items()}
        figures["ms, the slowest page"] = max(times.values())
        figures["% of the workers' rate, with the overview open"] = _share(
            trial, client, finished // 4
        )
    help_command = [sys.executable, "-m", "trioqueue", "--help"]
    return figures | {"ms, trioqueue --help": _median_ms(subprocess.check_output, help_command)}


def _share(trial, client, jobs):
    """Backlogs with and without a viewer take turns, in an order that cancels a steady drift."""
    seconds = {False: 0.0, True: 0.0}
    for is_watched in (False, True, True, False) * 2:
        with _viewer(client, is_watched):
            seconds[is_watched] += trial.clear(roles.work, jobs, SHAPE).seconds
        trial.execute("vacuum trioqueue.job")
        history.add_waiting(trial, jobs, KINDS)
    return 100 * seconds[False] / seconds[True]


@contextmanager
def _viewer(client, is_watching):
    """Refreshes as the page's script does."""
    closed = threading.Event()

    def watch():
        pause = 0
        while is_watching and not closed.wait(pause):
            pause = max(2, 40 * _ms(client.get, "/") / 1000)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        closed.set()
        thread.join()


def measure_one_due_job(trial, finished):
    history.add_finished(trial, finished)
    history.add_waiting(trial, finished // 2, hours=24)
    history.let_settle(trial)
    return trial.call(find_one_due_job)


async def find_one_due_job(system, url, parent):
    import trioqueue

    app, pickups, stats = trioqueue.App(url), [], []

    @app.handler(system.Noop)
    async def noop(job):
        pickups.append(time.perf_counter() - inserted_at)

    async with app.running(signals=False):
        for n in range(4 * REPEATS):
            inserted_at = time.perf_counter()
            await app.jobs.wait((await app.insert(system.Noop(n))).id)
            asked_at = time.perf_counter()
            await app.queues.stats()
            stats.append(time.perf_counter() - asked_at)
    return {"pick-up ms, worst": 1000 * max(pickups), "stats ms, worst": 1000 * max(stats)}
