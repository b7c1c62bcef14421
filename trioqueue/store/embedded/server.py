"""The user's side: start or join a folder's server, and leave it. `keeper` has the protocol."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from psycopg import pq

from trioqueue.bridge.processes.descendants import DETACHED
from trioqueue.model.errors import StartupError
from trioqueue.store.embedded.binaries import find_binaries
from trioqueue.store.embedded.keeper.home import STEP_TIMEOUT, Home, child_environment
from trioqueue.store.embedded.keeper.locks import FileLock, wait_until


class EmbeddedServer:
    """One use of a running server. It lasts until `release()` or the end of the process."""

    def __init__(self, folder: Path, url: str, use: FileLock) -> None:
        self.folder = folder
        self.url = url
        self._use = use
        self._released = threading.Lock()

    def release(self, timeout: float = 10.0) -> None:
        """End this use. The last user waits up to `timeout` seconds for the server to be gone.

        The server stops whether or not that wait runs out.
        """
        if not self._released.acquire(blocking=False):
            return
        home = Home(self.folder)
        with ExitStack() as stack, suppress(OSError):  # the folder may have been deleted
            stack.callback(self._use.close)
            gate = stack.enter_context(FileLock(home.gate_lock))

            def leave() -> bool:
                if not gate.try_lock():
                    return False
                self._use.close()
                return not _is_held(home.keeper_lock) or _is_in_use(home)

            wait_until(leave, timeout)


def start_embedded(folder: Path, *, settings: Mapping[str, str] = frozendict()) -> EmbeddedServer:
    """Start the server in `folder`, or join the one that runs there. Blocks until it is ready.

    `settings` are PostgreSQL's own, and count only if this call starts the server.
    """
    if os.name != "posix":
        raise StartupError(
            "the embedded database needs Linux or macOS (on Windows, WSL); "
            "install PostgreSQL and pass its URL as database= or TRIOQUEUE_DATABASE_URL"
        )
    try:
        folder = folder.expanduser().resolve()
        home = Home(folder)
        home.create()
        with ExitStack() as on_failure:
            use = FileLock(home.users_lock)
            on_failure.callback(use.close)
            _join_or_start(home, use, settings)
            url = home.url()
            # A server that we joined may be recovering from a crash.
            if not wait_until(lambda: pq.PGconn.ping(url.encode()) == pq.Ping.OK, 30, pause=0.05):
                raise _failure(home, f"its server does not answer at {url}")
            on_failure.pop_all()
    except (OSError, ValueError, RuntimeError) as error:
        raise StartupError(
            f"the embedded database cannot use {folder}: {error}. "
            "Give it a folder of this user's own on a local disk, as embedded:FOLDER"
        ) from error
    return EmbeddedServer(folder, url, use)


def _join_or_start(home: Home, use: FileLock, settings: Mapping[str, str]) -> None:
    gate = FileLock(home.gate_lock)
    try:
        if not wait_until(lambda: gate.try_lock() and use.try_lock(shared=True), 2 * STEP_TIMEOUT):
            raise _failure(home, "another process is stuck starting or stopping it; end that one")
        if not _is_held(home.keeper_lock):
            _start_keeper(home, gate, settings)
        gate.unlock()
    finally:
        # Not unlocked: if we were interrupted, the keeper holds the lock until the start is over.
        gate.close()


def _start_keeper(home: Home, gate: FileLock, settings: Mapping[str, str]) -> None:
    binaries = find_binaries(home.data)
    arguments = [str(home.folder), str(binaries), json.dumps(dict(settings)), str(gate.fd)]
    with (
        home.open_log(fresh=True) as log,
        subprocess.Popen(
            [sys.executable, "-S", "-m", "keeper", *arguments],
            cwd=Path(__file__).parent,
            env=child_environment() | {DETACHED: "1"},  # other processes may share the server
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=[gate.fd],
            start_new_session=True,  # out of reach of the terminal's Ctrl+C
        ) as keeper,
    ):
        assert keeper.stdout is not None
        report = keeper.stdout.readline()
    if problem := json.loads(report) if report else "its keeper process died":
        raise _failure(home, problem)


def _is_held(path: Path, *, exclusively: bool = False) -> bool:
    with FileLock(path) as probe:
        return not probe.try_lock(shared=exclusively)


def _is_in_use(home: Home) -> bool:
    return _is_held(home.users_lock) and not _is_held(home.users_lock, exclusively=True)


def _failure(home: Home, problem: str) -> StartupError:
    message = f"the embedded database in {home.folder} did not start: {problem}"
    if tail := home.log_tail():
        message += f"\nThe end of {home.log}:\n{tail}"
    return StartupError(message)
