"""The CPU time that other processes have used. Needs Linux."""

import os
import time
from contextlib import suppress
from pathlib import Path


def of_process(pid: int) -> float:
    """Seconds, to the nanosecond. Unlike /proc's `schedstat`, it keeps threads that have ended."""
    return time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid(3), which Python lacks


def of_family(pid: int) -> float:
    """With its children. Linux gives the total of those that have exited only to a clock tick."""
    while True:
        before = children, exited = _children(pid), _of_exited_children(pid)
        with suppress(OSError):
            living = sum(map(of_process, [pid, *children]))
            # A child that exits meanwhile would count twice, or not at all.
            if (_children(pid), _of_exited_children(pid)) == before:
                return living + exited


def parent_of(pid: int) -> int:
    return _stat(pid, 4)


def _children(pid: int) -> list[int]:
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def _of_exited_children(pid: int) -> float:
    return (_stat(pid, 16) + _stat(pid, 17)) / os.sysconf("SC_CLK_TCK")


def _stat(pid: int, field: int) -> int:
    """Fields are numbered as in proc_pid_stat(5). The second, the name, may hold spaces."""
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[field - 3])
