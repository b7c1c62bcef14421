"""The same `django.tasks` tasks on each backend: enqueued one by one, then worked as a backlog."""

import math
import time

from benchmarks import roles

# By the name of its task, what each figure is called, and its part of the workload's size.
TASKS = {
    "nothing": ("no-op", 1),
    "query": ("one query", 0.3),
    "wait": ("waits 10 ms", 0.1),
    "nothing_async": ("async no-op", 0.2),
}
COMMITTED_ALONE = 500
# A worker of django-tasks-db runs one task at a time, so it takes several to fill the cores.
PROCESSES = 4


def measure(trial, size):
    figures, done = {}, 0
    for name, (label, part) in TASKS.items():
        done += (jobs := math.ceil(size * part))
        trial.call(enqueue_together, name, jobs)
        figures[f"jobs/s, {label}"] = jobs / trial.clear(work, jobs).seconds
        trial.verify(completed=done)
    trial.call(enqueue_together, "nothing", size)
    seconds = trial.clear_together(PROCESSES, work, size)
    figures[f"jobs/s, no-op, {PROCESSES} processes"] = size / seconds
    alone = min(size * 10, COMMITTED_ALONE)
    figures["enqueues/s"] = alone / trial.call(enqueue_alone, alone)
    trial.verify(waiting=alone + 1, completed=done + size)
    return figures


async def enqueue_together(system, url, parent, name, jobs):
    task = getattr(system.set_up(url), name)
    from django.db import transaction

    with transaction.atomic():
        for n in range(jobs):
            task.enqueue(n)


async def enqueue_alone(system, url, parent, jobs):
    task = system.set_up(url).nothing
    task.enqueue(0)
    start = time.perf_counter()
    for n in range(jobs):
        task.enqueue(n)
    return time.perf_counter() - start


async def work(system, url, parent, jobs):
    system.set_up(url).count = roles.counter(parent, jobs)
    system.work(parent.wait_for_start)
