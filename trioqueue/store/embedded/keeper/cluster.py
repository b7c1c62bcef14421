"""Creates a data folder and runs PostgreSQL on it. The caller must be the folder's only keeper."""

import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Self

from .account import Account
from .home import PORT, STEP_TIMEOUT, SUPERUSER, Home, KeeperError
from .locks import FileLock, wait_until
from .scratch import PREFIX, make_scratch, remove_scratch

FAST_SHUTDOWN = signal.SIGINT
IMMEDIATE_SHUTDOWN = signal.SIGQUIT


class _PidFile(NamedTuple):
    """The lines of postmaster.pid, which the server fills in as it starts."""

    pid: str = ""
    data: str = ""
    started: str = ""
    port: str = ""
    socket_folder: str = ""
    address: str = ""
    memory_key: str = ""
    status: str = ""

    @classmethod
    def read(cls, home: Home) -> Self:
        try:
            lines = os.fsdecode(home.pid_file.read_bytes()).splitlines()
        except FileNotFoundError:
            return cls()
        return cls(*(line.strip() for line in lines[: len(cls._fields)]))

    @property
    def is_ours(self) -> bool:
        return Path(self.socket_folder).parent.name.startswith(PREFIX)


class Cluster:
    """One PostgreSQL data folder and its server process, which listens on a Unix socket only."""

    def __init__(
        self, home: Home, account: Account, binaries: Path, settings: Mapping[str, str]
    ) -> None:
        self._home = home
        self._account = account
        self._binaries = binaries
        self._settings = {
            **settings,
            "listen_addresses": "",
            "port": str(PORT),
            "unix_socket_directories": str(home.socket_folder()),
            "unix_socket_permissions": "0700",
        }
        self._server: subprocess.Popen[bytes] | None = None
        self._cleanup = ExitStack()

    @classmethod
    def open(cls, home: Home, binaries: Path, settings: Mapping[str, str]) -> Self:
        """A running server, on a data folder that is created if it is missing."""
        account = Account(home.data)
        _clear_remains(home)
        with ExitStack() as cleanup:
            scratch = make_scratch(home, account)
            cleanup.callback(remove_scratch, home, scratch)
            binaries = account.reachable_binaries(binaries, scratch / "programs")
            cluster = cls(home, account, binaries, settings)
            if not home.data.exists():
                cluster._create_data()
            cleanup.callback(cluster.stop)
            cluster.start()
            cluster._cleanup = cleanup.pop_all()
        return cluster

    def close(self) -> None:
        self._cleanup.close()

    def is_running(self) -> bool:
        return self._server is not None and self._server.poll() is None

    def start(self) -> None:
        _clear_remains(self._home)
        options = [f"--{name}={value}" for name, value in self._settings.items()]
        self._server = server = self._spawn("postgres", self._home.data, options)

        def is_ready() -> bool:
            if server.poll() is not None:
                raise KeeperError(f"postgres exited with status {server.returncode}")
            pid_file = _PidFile.read(self._home)
            return pid_file.pid == str(server.pid) and pid_file.status == "ready"

        if not wait_until(is_ready, STEP_TIMEOUT):
            raise KeeperError(f"postgres was not ready within {STEP_TIMEOUT:.0f} s")

    def stop(self, mode: signal.Signals = FAST_SHUTDOWN) -> None:
        for number in (mode, IMMEDIATE_SHUTDOWN, signal.SIGKILL):
            if self._server is not None:
                self._server.send_signal(number)
            if wait_until(lambda: not self.is_running(), 60):
                return

    def _create_data(self) -> None:
        # Built aside and renamed, so that a kill never leaves half a database in its place.
        unfinished = self._home.unfinished_data
        if unfinished.exists():
            shutil.rmtree(unfinished)
        self._account.make_folder(unfinished)
        # Trust is safe here: only the server's own user, and root, can reach the socket.
        options = [f"--username={SUPERUSER}", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        if self._settings.get("fsync") == "off":
            options.append("--no-sync")
        if status := self._spawn("initdb", unfinished, [*options, "--no-instructions"]).wait():
            raise KeeperError(f"initdb exited with status {status}")
        unfinished.rename(self._home.data)
        for folder in (self._home.path, self._home.folder, self._home.folder.parent):
            with suppress(PermissionError), ExitStack() as stack:
                os.fsync(_open_folder(folder, stack))

    def _spawn(self, program: str, data: Path, options: list[str]) -> subprocess.Popen[bytes]:
        with ExitStack() as stack:
            alive = FileLock(self._home.server_lock)
            stack.callback(alive.close)
            alive.lock()
            data_fd = _open_folder(data, stack)
            data_path = self._account.path_to(data, data_fd)
            log = stack.enter_context(self._home.open_log())
            return self._account.spawn(
                [str(self._binaries / program), "-D", data_path, *options],
                stdout=log,
                stderr=log,
                pass_fds=[alive.fd, data_fd],
            )


def _open_folder(folder: Path, stack: ExitStack) -> int:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    stack.callback(os.close, fd)
    return fd


def _clear_remains(home: Home) -> None:
    """Wait out the processes of a killed server or keeper, then remove their pid file."""
    with FileLock(home.server_lock) as alive:
        if not alive.try_lock():
            _stop_orphan(_PidFile.read(home))
            if not wait_until(alive.try_lock, STEP_TIMEOUT):
                raise KeeperError("processes of an earlier server still run there; end them")
        # PostgreSQL would refuse an empty file, or one whose pid has since been reused.
        # The file of a server that someone started by hand is left for PostgreSQL to judge.
        pid_file = _PidFile.read(home)
        if pid_file.is_ours or not pid_file.pid.strip("\0"):
            home.pid_file.unlink(missing_ok=True)


def _stop_orphan(pid_file: _PidFile) -> None:
    if pid_file.is_ours:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            # Only a server that answers proves that the pid is still its own.
            probe.connect(f"{pid_file.socket_folder}/.s.PGSQL.{PORT}")
            os.kill(int(pid_file.pid), FAST_SHUTDOWN)
