"""A worker's side: it serves the app, and keeps the supervisor informed."""

import faulthandler
import gc
import socket
import threading
import time
from collections.abc import Callable
from functools import partial

import click
import trio

from trioqueue import App
from trioqueue.bridge.processes.forks import close_in_forks
from trioqueue.cli.supervision.channel import HeldLease, Report, send
from trioqueue.cli.supervision.guardian import DUMP_STACKS
from trioqueue.engine.maintenance.lease import renewal_interval
from trioqueue.model.errors import TrioqueueError
from trioqueue.runtime import signals

_LONGEST_FAILURE = 4096


def serve(channel: socket.socket, prepare: Callable[[], App]) -> int:
    """The exit code."""
    close_in_forks(channel)
    faulthandler.register(DUMP_STACKS, file=2)
    signals.leave_children_to_guardian()
    reporter = _Reporter(channel)
    # Or the exit would take time to free the libraries. Not after the app's import, since
    # its objects may have finalizers.
    gc.freeze()
    try:
        return trio.run(reporter.serve, prepare())
    except (TrioqueueError, click.ClickException) as error:
        # The supervisor says it, once, however many of its workers fail in the same way.
        if reporter.report_failure(str(error)):
            return 1
        raise
    except Exception as error:
        reporter.report_failure(f"the app did not start: {error!r}")
        raise


class _Reporter:
    """Says how the app is doing at each change, and as often as the lease is renewed.

    Like the lease, the heartbeat has a thread, so it stops only if no Python code can run. Unlike
    the lease, it goes on through an outage of the database.
    """

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._report: Report = {}
        self._lock = threading.Lock()
        self._conninfo = ""

    async def serve(self, app: App) -> int:
        settings = app.settings
        self._send(
            app,
            {
                "keep_accepting": settings.keep_accepting,
                "shutdown_timeout": settings.shutdown_timeout,
                "cleanup": settings.flush_grace + signals.FORCED_EXIT_SECONDS,
            },
        )
        stop = app.shutdown.signal()
        app._on_worker = partial(self._start_heartbeat, app)
        async with app.running():
            self._send(app, {"has_started": True})
            await stop
            self._send(app, {"is_stopping": True})
            result = await app.shutdown.drained()
            self._send(app, {})
        return result.code

    def report_failure(self, message: str) -> bool:
        """Whether the supervisor took it, which it does only for a failure to start."""
        if self._report.get("has_started"):
            return False
        send(self._channel, {"start_failure": message[:_LONGEST_FAILURE]})
        return True

    def _start_heartbeat(self, app: App) -> None:
        """Before the first claim, since the very first job may freeze the process."""
        self._conninfo = app.conninfo
        self._send(app, {})
        threading.Thread(
            target=self._beat, args=[app], name="trioqueue heartbeat", daemon=True
        ).start()

    def _beat(self, app: App) -> None:
        while True:
            time.sleep(renewal_interval(app.settings.lease))
            self._send(app, {})

    def _send(self, app: App, changes: Report) -> None:
        with self._lock:
            self._report.update(changes)
            if (worker := app._worker) is not None:
                self._report["lease"] = self._lease(app, worker.lease_id)
                self._report["runs_lost_jobs"] = worker.runs_lost_jobs
            # Each holds all there is to say, so one can be dropped if the supervisor is stopped.
            send(self._channel, self._report, socket.MSG_DONTWAIT)

    def _lease(self, app: App, id: int | None) -> HeldLease | None:
        if id is None:
            return None
        seconds, schema = app.settings.lease, app.settings.schema
        return HeldLease(worker=id, seconds=seconds, conninfo=self._conninfo, schema=schema)
