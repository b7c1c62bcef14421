"""Celery's prefork pool on Redis, for the `process_pool` workloads, on the fastest settings found.

It stores no results and acknowledges a task before running it, and Redis writes nothing to disk.
"""

import os
import subprocess
import time
from contextlib import contextmanager

import celery

from benchmarks.child import BenchmarkError
from benchmarks.in_pool import burn
from benchmarks.no_loop import run  # noqa: F401

SHARE = 1


def _declare(address):
    app = celery.Celery(broker=address)
    app.conf.update(task_ignore_result=True, worker_prefetch_multiplier=1000)
    return app, app.task(burn)


async def install(url):
    """It keeps nothing in PostgreSQL."""


@contextmanager
def broker(url, folder):
    socket = os.path.join(folder, "redis")
    command = ["redis-server", "--port", "0", "--unixsocket", socket, "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            while not os.path.exists(socket):
                if server.poll() is not None:
                    raise BenchmarkError(f"redis-server exited with {server.returncode}")
                time.sleep(0.01)
            yield f"redis+socket://{socket}"
        finally:
            server.kill()


def fill(address, jobs, seconds):
    app, task = _declare(address)
    with app.producer_or_acquire() as producer:
        for n in range(jobs):
            task.apply_async((n, seconds), producer=producer)


def work(address):
    app, _ = _declare(address)
    pool = ["--pool=prefork", f"--concurrency={os.process_cpu_count()}"]
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["--quiet", "worker", *pool, *quiet])
