"""Lets a process answer for everything that is started under it. Quick to import."""

import ctypes
import math
import os
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress

lazy import psutil

#: A process that was started with this variable set to 1 is left alone, with all under it.
DETACHED = "TRIOQUEUE_DETACHED"
#: How long a process that is left behind gets, from SIGTERM to SIGKILL.
GRACE = 0.5

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_POLL = 0.005


def adopt_orphans() -> None:
    """On Linux, a descendant whose parent has gone becomes this process's child, not init's."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    """On Linux, this process is killed when the thread that started it ends."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def descendants(spared: Collection[int] = ()) -> list[psutil.Process]:
    """Zombies too, but not those that are detached or `spared`, nor any under those."""
    if sys.platform == "linux":
        try:  # far quicker than the search
            _peek_at_children()
        except ChildProcessError:
            return []
    found, left_out = [], set(spared)
    for process in psutil.Process().children(recursive=True):  # parents come first
        with suppress(psutil.NoSuchProcess):
            if process.pid in left_out or process.ppid() in left_out or _is_detached(process):
                left_out.add(process.pid)
            else:
                found.append(process)
    return found


def signal_each(processes: Collection[psutil.Process], number: int) -> None:
    for process in processes:
        # It has just ended, or is another user's, which can only be waited for.
        with suppress(psutil.Error):
            process.send_signal(number)


def end_descendants(
    *, grace: float = 0, patience: float = math.inf, spared: Collection[int] = ()
) -> bool:
    """Sends them SIGTERM if there is a `grace`, and SIGKILL after it. It reaps none.

    Returns once all are dead, or with False after `patience`.
    """
    began = time.monotonic()
    seen: set[psutil.Process] = set()
    while found := set(descendants(spared)):
        # One that has died since the last search may have forked first.
        if found <= seen and not any(map(_is_alive, found)):
            break
        if (waited := time.monotonic() - began) > patience:
            return False
        if waited < grace:
            signal_each(found - seen, signal.SIGTERM)
        else:
            signal_each(found, signal.SIGKILL)
        seen |= found
        time.sleep(max(_POLL, min(waited / 10, 0.1)))
    return True


def kill_descendants(grace: float = 0) -> None:
    """Ends and reaps them. Nothing else may be waiting for a child."""
    end_descendants(grace=grace)
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG) != (0, 0):
            pass


def reap_orphans(awaited: Collection[int]) -> None:
    """Clears the zombies that this process has adopted. Others wait for the `awaited`."""
    if sys.platform == "linux":
        with suppress(ChildProcessError):
            while (pid := _peek_at_children()) is not None and pid not in awaited:
                os.waitpid(pid, 0)


def describe_exit(code: int) -> str:
    """From a return code as `subprocess` gives it."""
    if code >= 0:
        return f"exited with {code}"
    names = {number.value: f" ({number.name})" for number in signal.Signals}
    return f"was killed by signal {-code}{names.get(-code, '')}"


def _peek_at_children() -> int | None:
    """One that has ended, if any has. Raises `ChildProcessError` if there is none at all."""
    ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return None if ended is None else ended.si_pid


def _is_detached(process: psutil.Process) -> bool:
    try:
        # It ends by itself, once it has removed the shared memory that its users left.
        is_tracker = "multiprocessing.resource_tracker" in " ".join(process.cmdline())
        value = process.environ().get(DETACHED, "")
    except psutil.AccessDenied, psutil.ZombieProcess:
        return False
    return is_tracker or value.strip().lower() in ("1", "true", "yes", "on")


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
