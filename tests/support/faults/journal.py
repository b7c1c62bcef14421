"""What a process has seen and done, one write to an entry, so that a SIGKILL loses none.

Times are from the monotonic clock, which all processes share and no skew touches.
"""

import os
import time

import msgspec


class Journal:
    def __init__(self, folder):
        self._file = os.open(
            f"{folder}/{os.getpid()}.journal", os.O_WRONLY | os.O_CREAT | os.O_APPEND
        )

    def write(self, entry, *fields):
        os.write(self._file, msgspec.json.encode([entry, time.monotonic(), *fields]) + b"\n")


def read(folder):
    """Each entry, with its process id first."""
    for path in folder.glob("*.journal"):
        pid = int(path.stem)
        with path.open("rb") as lines:
            yield from ([pid, *msgspec.json.decode(line)] for line in lines if line.endswith(b"\n"))
