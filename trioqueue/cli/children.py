"""`trioqueue run` as a child process: the parent's side and the child's, joined by a socket.

The child writes once on it: that it has started, or why it could not. The parent writes nothing,
so its end closing, however it dies, is what tells the child to shut down.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any

import trio

from trioqueue import App

_STARTED = b"\0"
_REPORT_BYTES = 4096
_REAP_TIMEOUT = 5.0


class Child:
    """A process that serves the app, as its parent sees it."""

    def __init__(self, process: trio.Process, channel: socket.socket) -> None:
        self.process = process
        self._channel = channel

    @property
    def has_started(self) -> bool:
        return self._report() == _STARTED

    @property
    def start_failure(self) -> str | None:
        report = self._report()
        return None if report in (b"", _STARTED) else report.decode(errors="replace")

    def _report(self) -> bytes:
        try:
            return self._channel.recv(_REPORT_BYTES, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except OSError:
            return b""


@asynccontextmanager
async def open_child(
    arguments: Sequence[str], listener: socket.socket | None = None, **options: Any
) -> AsyncIterator[Child]:
    """Start `trioqueue run ARGUMENTS`. It is killed if it is still alive after the block."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs, ExitStack() as stack:
            command = [sys.executable, "-m", "trioqueue", "run", f"--parent={theirs.fileno()}"]
            inherited = [theirs.fileno()]
            if listener is not None:
                # A copy, since the caller may close its own while the process is being started.
                inherited.append(stack.enter_context(listener.dup()).fileno())
                command.append(f"--listen=fd://{inherited[-1]}")
            process = await trio.lowlevel.open_process(
                [*command, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=inherited,
                start_new_session=True,  # or a terminal's Ctrl+C and ours would count as two
                **options,
            )
        try:
            yield Child(process, ours)
        finally:
            process.kill()
            with trio.move_on_after(_REAP_TIMEOUT, shield=True):
                await process.wait()


class Parent:
    """A child's link to its parent: it reports the start, and shuts down if the parent dies."""

    def __init__(self, descriptor: int) -> None:
        self._channel = socket.socket(fileno=descriptor)
        self._channel.set_inheritable(False)
        self._reported = False
        threading.Thread(target=self._watch, name="trioqueue parent", daemon=True).start()

    async def serve(self, app: App) -> int:
        stop = app.shutdown.signal()
        async with app.running():
            self._report(_STARTED)
            await stop
            result = await app.shutdown.drained()
        return result.code

    def report_failure(self, message: str) -> bool:
        """Whether the parent took it, which it does only for a failure to start."""
        return self._report(message.encode(errors="replace")[:_REPORT_BYTES])

    def _report(self, report: bytes) -> bool:
        if not self._reported:
            self._reported = True
            with suppress(OSError):
                self._channel.sendall(report)
                return True
        return False

    def _watch(self) -> None:
        with suppress(OSError):
            self._channel.recv(1)
        # A real signal, because only that arms the forced exit.
        os.kill(os.getpid(), signal.SIGTERM)
