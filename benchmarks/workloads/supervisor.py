"""What the supervisor adds to an idle worker. A job is one start and stop, with and without it."""

import statistics
import time
from collections import defaultdict

import psutil

from benchmarks.web import process
from benchmarks.workloads.idle_exit import SETTLE_SECONDS

_OPTIONS = {"supervised": [], "alone": ["--no-supervisor"]}


def measure(trial, jobs):
    samples = defaultdict(list)
    for _ in range(jobs):
        for name, options in _OPTIONS.items():
            began = time.perf_counter()
            with process.run_app("idle", *options, TRIOQUEUE_DATABASE_URL=trial.url) as server:
                samples[f"{name}, start ms"].append(1000 * (time.perf_counter() - began))
                time.sleep(SETTLE_SECONDS)
                samples[f"{name}, MiB"].append(_memory(server.process.pid) / 2**20)
                samples[f"{name}, exit ms"].append(1000 * server.stop())
    return {name: statistics.median(values) for name, values in samples.items()}


def _memory(pid):
    """Of the whole tree, with each shared page divided among its users."""
    first = psutil.Process(pid)
    return sum(each.memory_full_info().pss for each in [first, *first.children(recursive=True)])
