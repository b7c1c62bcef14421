"""File locks, and waiting for them with a deadline."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

if sys.platform != "win32":
    import fcntl


def open_private(path: str | Path, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def wait_until(condition: Callable[[], bool], timeout: float, pause: float = 0.003) -> bool:
    """Whether `condition` came true in time. It is tried at least once."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
    return True


class FileLock:
    """An `flock`. Forked children share it: `unlock` ends it for all, `close` only our part."""

    def __init__(self, file: Path | int) -> None:
        self.fd = file if isinstance(file, int) else open_private(file, os.O_RDWR)

    def lock(self) -> None:
        fcntl.flock(self.fd, fcntl.LOCK_EX)

    def try_lock(self, *, shared: bool = False) -> bool:
        try:
            fcntl.flock(self.fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(self) -> None:
        fcntl.flock(self.fd, fcntl.LOCK_UN)

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.unlock()
        self.close()
