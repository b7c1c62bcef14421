"""Runs a queue system that is written for Node, with the packages that `package.json` pins."""

import json
import select
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.child import Process, Role

OLDEST = 26
_MANIFEST = Path(__file__).with_name("package.json")


class Unavailable(Exception):
    """Node or its packages cannot be had on this machine."""


def version() -> int:
    """The major version, or 0 if there is no Node."""
    if not shutil.which("node"):
        return 0
    printed = subprocess.check_output(["node", "--version"], text=True)
    return int(printed.removeprefix("v").partition(".")[0])


def pinned(package: str) -> str:
    return json.loads(_MANIFEST.read_text())["dependencies"][package]


@cache
def install() -> tempfile.TemporaryDirectory:
    """The folder lasts until this process exits."""
    if version() < OLDEST or not shutil.which("npm"):
        raise Unavailable(f"needs npm and Node {OLDEST} or later on the PATH")
    folder = tempfile.TemporaryDirectory()
    for file in _MANIFEST, *_MANIFEST.parent.glob("systems/*.mjs"):
        shutil.copy(file, folder.name)
    options = ["--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund", "--silent"]
    if subprocess.run(["npm", "install", *options], cwd=folder.name).returncode:
        raise Unavailable(f"could not be installed by npm from {_MANIFEST}")
    return folder


class NodeChild(Process):
    """Runs a script's function of the same name as `role`. Each message is a line of JSON."""

    def __init__(self, script: str, role: Role, url: str, *args: object) -> None:
        self.name = f"{role.__name__} in {script}"
        self._process = subprocess.Popen(
            ["node", script, role.__name__, url, json.dumps(args, default=vars)],
            cwd=install().name,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,  # or `select` would miss a line that waits in the buffer
        )
        self.pid = self._process.pid

    def _poll(self, timeout: float) -> bool:
        return bool(select.select([self._process.stdout], [], [], timeout)[0])

    def _read(self) -> Any:
        if not (line := self._process.stdout.readline()):
            raise EOFError
        return json.loads(line)

    def start(self) -> None:
        self._process.stdin.write(b"\n")

    def close(self) -> None:
        with self._process:
            self._process.kill()
