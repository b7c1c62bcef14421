"""The demo's acts. Everything that they print about a job is read from the database."""

import signal
import time
from pathlib import Path

import click
import trio
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress
from rich.table import Table

from trioqueue import State
from trioqueue.cli.demo.service import FAILURES, BuildReport, CallWebhook, Checksum, app
from trioqueue.cli.supervision.child import Child

BACKLOG = 50_000

_POLL_SECONDS = 0.05


class Story:
    """Plays the demo's scenes on its workers, and checks how each one ends."""

    def __init__(self, console: Console, folder: Path, workers: list[Child]) -> None:
        self._console = console
        self._folder = folder
        self._workers = list(workers)

    async def tell(self) -> None:
        await self._work_a_backlog()
        await self._retry_a_failing_job()
        await self._stop_a_worker_in_mid_job()
        for pid in self._pids():
            _expect(f"worker {pid}'s exit code", await self._terminate(pid), 0)
        await self._count()

    async def _work_a_backlog(self) -> None:
        self._heading(f"1. A backlog of {BACKLOG:,} jobs")
        while not all(worker.has_started for worker in self._workers):
            await self._pause()
        await app.insert_many(Checksum(f"document {number}") for number in range(BACKLOG))
        start = time.monotonic()
        columns = ("  ", BarColumn(), MofNCompleteColumn())
        with Progress(*columns, console=self._console) as progress:
            bar = progress.add_task("", total=BACKLOG)
            while not progress.finished:
                await self._pause()
                progress.update(bar, completed=await app.jobs.count(state=State.COMPLETED))
        self._say(f"Worked in {time.monotonic() - start:.1f} s.")

    async def _retry_a_failing_job(self) -> None:
        self._heading("2. A job that fails is retried")
        job = await app.jobs.wait((await app.insert(CallWebhook())).id)
        for failure in job.errors:
            self._say(f"Attempt {failure.attempt} failed: {failure.error}")
        self._say(f"Attempt {job.attempt}: {job.state}.")
        _expect("the failing job's attempts", job.attempt, FAILURES + 1)

    async def _stop_a_worker_in_mid_job(self) -> None:
        self._heading("3. A worker gets SIGTERM in the middle of a job")
        logbook = trio.Path(self._folder, "report.log")
        await logbook.touch()
        inserted = await app.insert(BuildReport(str(logbook)))
        while not (starts := (await logbook.read_text()).split()):
            await self._pause()
        first = int(starts[0])
        self._say(f"Worker {first} has started job {inserted.id}. Sending it SIGTERM.")
        code = await self._terminate(first)
        self._say(f"Worker {first} reached its deadline and exited with {code}.")
        _expect("the interrupted worker's exit code", code, 1)
        job = await app.jobs.wait(inserted.id)
        self._say(
            f"Worker {job.result} finished job {job.id}: {job.state}, attempt {job.attempt}, "
            f"{job.interruptions} interruption, {len(job.errors)} errors."
        )
        _expect("the worker that finished the job", [job.result], self._pids())
        _expect("its attempt and interruptions", (job.attempt, job.interruptions), (1, 1))

    async def _count(self) -> None:
        self._heading("4. What the database holds")
        counts = {state.value: await app.jobs.count(state=state) for state in State}
        table = Table("state", box=None, padding=(0, 0, 0, 3))
        table.add_column("jobs", justify="right")
        for state, count in counts.items():
            table.add_row(state, f"{count:,}")
        self._console.print(table)
        found = {state: count for state, count in counts.items() if count}
        _expect("the counts", found, {State.COMPLETED.value: BACKLOG + 2})
        self._console.print("\nEvery job completed, and none was lost.", style="bold green")

    def _pids(self) -> list[int]:
        return [worker.pid for worker in self._workers]

    async def _terminate(self, pid: int) -> int:
        worker = self._workers.pop(self._pids().index(pid))
        worker.send_signal(signal.SIGTERM)
        return await worker.wait()

    async def _pause(self) -> None:
        await trio.sleep(_POLL_SECONDS)
        for worker in self._workers:
            if (code := worker.returncode) is not None:
                reason = worker.start_failure or f"exit code {code}"
                raise click.ClickException(f"worker {worker.pid} ended unexpectedly: {reason}")

    def _heading(self, text: str) -> None:
        self._console.print(f"\n{text}", style="bold")

    def _say(self, text: str) -> None:
        self._console.print(f"   {text}")


def _expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise click.ClickException(f"{what} should be {wanted}, not {found}")
