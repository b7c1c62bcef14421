"""Where a server's files are, and what else the keeper and its users must agree on."""

import os
import textwrap
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from .locks import open_private

SUPERUSER = "postgres"
PORT = 5432  # only names the socket file
STEP_TIMEOUT = 300.0  # seconds for one step; recovery after a crash can be slow


class KeeperError(Exception):
    """The server cannot be started. The user's side turns this into a `StartupError`."""


class Home:
    """The paths of one embedded server.

    All are in a private subfolder, so the user's folder keeps its files and its mode.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "embedded-postgres"
        self.data = self.path / "data"
        self.unfinished_data = self.path / "data.new"
        self.pid_file = self.data / "postmaster.pid"
        self.log = self.path / "server.log"
        self.gate_lock = self.path / "gate.lock"
        self.users_lock = self.path / "users.lock"
        self.keeper_lock = self.path / "keeper.lock"
        self.server_lock = self.path / "server.lock"
        # Links to a temporary folder, because a socket's path must be short.
        self.scratch_link = self.path / "run"

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(self.path / ".gitignore", "a", opener=open_private) as ignore:
            if ignore.tell() == 0:
                ignore.write("*\n")

    def socket_folder(self) -> Path:
        return self.scratch_link.readlink() / "socket"

    def url(self) -> str:
        host = quote(str(self.socket_folder()))
        return f"postgresql://{SUPERUSER}@/postgres?host={host}&port={PORT}"

    def open_log(self, *, fresh: bool = False) -> BinaryIO:
        log = os.fdopen(open_private(self.log, os.O_WRONLY | os.O_APPEND), "ab")
        if fresh:
            log.truncate(0)
        return log

    def log_tail(self) -> str:
        with open(self.log, "rb", opener=open_private) as log:
            log.seek(max(0, self.log.stat().st_size - 4096))
            lines = log.read().decode(errors="replace").splitlines()
        return textwrap.indent("\n".join(lines[-15:]), "  ")


def child_environment() -> dict[str, str]:
    """Only what programs need in order to load: none of the app's secrets or PG* settings."""
    needed = ("PATH", "TMPDIR", "PYTHONHOME", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
    inherited = {name: os.environ[name] for name in needed if name in os.environ}
    return inherited | {"LC_ALL": "C", "TZ": "UTC"}
