"""How many cores this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores() -> int:
    """Those that it may be scheduled on, or fewer if a container's CPU quota allows less."""
    return min([os.process_cpu_count() or 1, *quotas(Path("/"))])


def quotas(root: Path) -> Iterator[int]:
    """In whole cores, rounded up: that of its cgroup, and of each one above that has a quota."""
    for folder in _cgroups(root):
        # The first is cgroup v2's form. With no quota the file is missing, or says "max" or -1.
        for files in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _cgroups(root: Path) -> Iterator[Path]:
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path).relative_to("/")
                for each in own, *own.parents:
                    yield root / "sys/fs/cgroup" / ("cpu" if controllers else "") / each
