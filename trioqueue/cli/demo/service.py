"""The app that the demo's worker processes run: an ordinary program on the public API."""

import hashlib
import os

import attrs
import trio

import trioqueue

REPORT_SECONDS = 3.0
FAILURES = 2

# Shorter than a report takes, so that a SIGTERM interrupts one.
app = trioqueue.App(shutdown_timeout=0.5)


@trioqueue.job("checksum")
@attrs.frozen
class Checksum:
    """A quick job, of which the backlog is made."""

    text: str


@trioqueue.job("call_webhook", max_attempts=5, retry=lambda job: 0.3)
@attrs.frozen
class CallWebhook:
    """A job that fails at first, to show retries."""


@trioqueue.job("build_report")
@attrs.frozen
class BuildReport:
    """A long job, whose worker is stopped in the middle of it."""

    # Each worker that starts the job adds its process id to this file.
    logbook: str


@app.handler(Checksum)
async def checksum(job: trioqueue.Job[Checksum]) -> str:
    return hashlib.sha256(job.args.text.encode()).hexdigest()


@app.handler(CallWebhook)
async def call_webhook(job: trioqueue.Job[CallWebhook]) -> None:
    if job.attempt <= FAILURES:
        raise ConnectionError("the webhook is down (a simulated fault)")


@app.handler(BuildReport)
async def build_report(job: trioqueue.Job[BuildReport]) -> int:
    async with await trio.open_file(job.args.logbook, "a") as logbook:
        await logbook.write(f"{os.getpid()}\n")
    await trio.sleep(REPORT_SECONDS)
    return os.getpid()
