"""What travels between a supervisor and a child, as lines of JSON.

The supervisor writes once: its `sys.path`. After that, its end closing, however that happens, is
the order to kill the worker.
"""

import json
import socket
from contextlib import suppress
from typing import TypedDict


class HeldLease(TypedDict):
    """A worker's lease, and where it is stored."""

    worker: int
    seconds: float
    conninfo: str
    schema: str


class Report(TypedDict, total=False):
    """What a child has said. A field keeps its value until the child sends another."""

    # From the guardian: the worker's id, and its return code once nothing is left under it.
    pid: int
    code: int
    # From the worker, which repeats them as its heartbeat.
    keep_accepting: float
    shutdown_timeout: float
    # From the shutdown's deadline to the worker's own forced exit.
    cleanup: float
    has_started: bool
    is_stopping: bool
    start_failure: str
    lease: HeldLease | None
    # Handlers go on with jobs that were taken from it along with an earlier lease.
    runs_lost_jobs: bool


def send(channel: socket.socket, message: Report | list[str], flags: int = 0) -> None:
    with suppress(OSError):  # the other end has gone, or is stopped
        channel.sendall(f"{json.dumps(message)}\n".encode(), flags)
