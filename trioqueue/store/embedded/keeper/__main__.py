"""The keeper's life. It reports one JSON line on stdout: what went wrong, or null when ready."""

import json
import os
import signal
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

from .cluster import Cluster
from .home import Home, KeeperError
from .locks import FileLock

_CRASH_CHECK_INTERVAL = 0.5


def main(folder: str, binaries: str, settings: str, gate_fd: str) -> None:
    _detach()
    home = Home(Path(folder))
    gate = FileLock(int(gate_fd))
    # The keeper lock is released first, so that whoever gets one of the others finds no keeper.
    with gate, FileLock(home.users_lock) as users, FileLock(home.keeper_lock) as keeper:
        keeper.lock()
        try:
            cluster = Cluster.open(home, Path(binaries), json.loads(settings))
        except (KeeperError, OSError) as error:
            _report(str(error))
            return
        with closing(cluster):
            gate.unlock()
            _report(None)
            _keep_running(cluster, users)


def _detach() -> None:
    # The starter may leave first, and must not be left with a child to reap.
    if os.fork():
        os._exit(0)
    os.chdir("/")
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # A signal sent to every process of a service must leave the app its database for the drain.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)


def _report(problem: str | None) -> None:
    with suppress(BrokenPipeError):  # the starter has died
        os.write(sys.stdout.fileno(), f"{json.dumps(problem)}\n".encode())


def _keep_running(cluster: Cluster, users: FileLock) -> None:
    last_user_leaving = threading.Thread(target=users.lock, daemon=True)
    last_user_leaving.start()
    while True:
        last_user_leaving.join(_CRASH_CHECK_INTERVAL)
        if not last_user_leaving.is_alive():
            return
        if not cluster.is_running():
            try:
                cluster.start()
            except (KeeperError, OSError) as error:
                print(f"keeper: cannot restart the server: {error}", file=sys.stderr)
                last_user_leaving.join(5)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # skips the interpreter's cleanup, so that the keeper ends before its last user
