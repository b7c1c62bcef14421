"""How long a job waits when the one worker of three that listens for it is frozen, dead or gone."""

import os
import signal
from contextlib import ExitStack

import trio

import trioqueue

WORKERS = 3
FATES = {"frozen": signal.SIGSTOP, "dead": signal.SIGKILL, "draining": signal.SIGTERM}
# So many jobs in a row on one worker take long enough for the others to be standing by.
SETTLED = 300


def measure(trial, rounds):
    return {
        f"ms, longest, {fate}": max(_wait(trial, number) for _ in range(rounds))
        for fate, number in FATES.items()
    }


def _wait(trial, number):
    with ExitStack() as stack:
        for worker in [stack.enter_context(trial.spawn(work)) for _ in range(WORKERS)]:
            worker.wait_until_ready()
            worker.start()
        waited = trial.call(strike_the_listener, number)
    trial.start_afresh()
    return waited


async def work(system, url, parent):
    app = trioqueue.App(url)

    @app.handler(system.Noop)
    async def handler(job):
        return os.getpid()

    await system.serve(app, parent.wait_for_start)


async def strike_the_listener(system, url, parent, number):
    async def run_one():
        return await app.jobs.wait((await app.insert(system.Noop(0))).id)

    async with trioqueue.App(url).connect() as app:
        pids = []
        while len(pids) < SETTLED or len(set(pids[-SETTLED:])) > 1:
            pids.append((await run_one()).result)
            await trio.sleep(0.01)
        os.kill(pids[-1], number)
        try:
            await trio.sleep(0.01)
            job = await run_one()
        finally:
            if number == signal.SIGSTOP:
                os.kill(pids[-1], signal.SIGCONT)
    return 1000 * (job.started_at - job.created_at).total_seconds()
