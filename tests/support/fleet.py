"""Real worker processes that report when each attempt starts and ends.

Their times are from the monotonic clock, which all processes of a machine share.
"""

import ctypes
import json
import math
import os
import resource
import signal
import sys
import time
from contextlib import ExitStack
from datetime import timedelta

import attrs
import trio

import trioqueue
from support import processes


@trioqueue.job("task", retry=lambda job: 0.05)
@attrs.frozen
class Task:
    n: int = 0
    seconds: float = 0.0
    # Attempts that fail before one succeeds.
    failures: int = 0
    # "kill" its process, "kill once", "segfault" at its end, "block" the loop, or take "steps".
    act: str = ""


@attrs.frozen
class Note:
    n: int
    key: str
    seconds: float = 0.0
    failures: int = 0


@attrs.frozen
class Run:
    id: int
    n: int
    queue: str
    key: str | None
    pid: int
    start: float
    # Infinite if it has not ended, and its process has not been killed.
    end: float
    succeeded: bool


class Fleet:
    def __init__(self, url, schema):
        self.workers = []
        self._environment = {"TRIOQUEUE_DATABASE_URL": url, "TRIOQUEUE_SCHEMA": schema}
        self._stack = ExitStack()
        self._killed_at = {}

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        return self._stack.__exit__(*failure)

    def launch(self, queue=None, subscriptions=(), every=None, skew=0, **settings):
        """`queue` is the source text of a `Queue`, which the subscriptions take too."""
        spec = json.dumps([queue, list(subscriptions), every, skew, {"lease": 1, **settings}])
        worker = processes.python("-m", "support.fleet", spec, **self._environment)
        self.workers.append(self._stack.enter_context(worker))
        return worker

    async def start(self, count=1, **spec):
        workers = [self.launch(**spec) for _ in range(count)]
        for worker in workers:
            await trio.to_thread.run_sync(worker.expect, "^ready")
        return workers

    async def kill(self, worker):
        worker.kill()
        await trio.to_thread.run_sync(worker.wait)
        self._killed_at[worker.pid] = time.monotonic()

    async def stop(self, worker):
        return await trio.to_thread.run_sync(worker.stop)

    async def stop_all(self):
        """Afterwards `runs` is complete."""
        alive = [worker for worker in self.workers if worker.is_alive]
        for worker in alive:
            worker.terminate()
        return [await trio.to_thread.run_sync(worker.wait) for worker in alive]

    @property
    def runs(self):
        runs = []
        for worker in self.workers:
            reports = [json.loads(line) for line in worker.lines if line.startswith("[")]
            ends = {report[1]: report[2:] for report in reports if report[0] == "end"}
            unended = self._killed_at.get(worker.pid, math.inf), False
            for _, serial, at, *job in (report for report in reports if report[0] == "start"):
                runs.append(Run(*job, worker.pid, at, *ends.get(serial, unended)))
        return sorted(runs, key=lambda run: run.start)


def most_at_once(runs):
    changes = sorted([(run.start, 1) for run in runs] + [(run.end, -1) for run in runs])
    most = now = 0
    for _, change in changes:
        now += change
        most = max(most, now)
    return most


def most_starts_within(runs, seconds):
    starts = sorted(run.start for run in runs)
    return max(sum(first <= other < first + seconds for other in starts) for first in starts)


def grouped(runs, field):
    groups = {}
    for run in runs:
        groups.setdefault(getattr(run, field), []).append(run)
    return groups


def _report(*fields):
    os.write(1, json.dumps(fields).encode() + b"\n")


async def _work(job):
    args, serial, succeeded = job.args, time.monotonic_ns(), False
    _report("start", serial, time.monotonic(), job.id, args.n, job.queue, job.key)
    try:
        match getattr(args, "act", ""):
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "kill once" if not (job.crashes or job.interruptions):
                os.kill(os.getpid(), signal.SIGKILL)
            case "segfault":
                await trio.sleep(args.seconds)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                ctypes.string_at(0)
            case "block":
                time.sleep(args.seconds)  # noqa: ASYNC251
            case "steps":
                first = await job.step("first", os.getpid)
                print("first step by", first)
                await job.step("second", trio.sleep, 0 if job.crashes else args.seconds)
            case _:
                await trio.sleep(args.seconds)
        if job.attempt <= args.failures:
            raise ValueError("a planned failure")
        succeeded = True
    finally:
        _report("end", serial, time.monotonic(), succeeded)
    return os.getpid()


class _ClaimReporter(trioqueue.Plugin):
    def on_metric(self, metric):
        if metric.name == "fetch.count":
            os.write(1, b"claim\n")


def _main(queue, subscriptions, every, skew, settings):
    if skew:
        import time_machine

        time_machine.travel(time.time() + skew).start()
    queue = queue and eval(queue, {"Queue": trioqueue.Queue, "Rate": trioqueue.Rate})
    if settings.pop("reports_claims", False):
        settings["plugins"] = [_ClaimReporter()]
    app = trioqueue.App(queues={"default": queue} if queue else {}, **settings)
    app.handler(Task)(_work)
    notes = app.topic("notes", Note, key="key")
    limits = attrs.asdict(queue, recurse=False) if queue else {}
    for name in subscriptions:

        @notes.subscribe(name, retry=lambda job: 0.05, **limits)
        async def receive(message):
            await _work(message.job)

    if every:
        app.periodic("tick", timedelta(seconds=every), Task())

    async def main():
        stop = app.shutdown.signal()
        async with app.running():
            print("ready")
            await stop
            return (await app.shutdown.drained()).code

    sys.exit(trio.run(main))


if __name__ == "__main__":
    _main(*json.loads(sys.argv[1]))
