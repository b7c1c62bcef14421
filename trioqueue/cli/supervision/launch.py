"""Starts a child of a supervisor."""

import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from trioqueue.bridge.processes.descendants import DETACHED
from trioqueue.cli.supervision.channel import send


class Launched(NamedTuple):
    """A guardian, and the supervisor's end of its socket."""

    process: subprocess.Popen[bytes]
    channel: socket.socket


def launch(
    arguments: Sequence[str],
    listener: socket.socket | None = None,
    *,
    env: Mapping[str, str] = os.environ,
    **options: Any,
) -> Launched:
    """Start `trioqueue run ARGUMENTS`. The options are those of `subprocess.Popen`."""
    ours, theirs = socket.socketpair()
    with theirs, ExitStack() as on_failure:
        on_failure.enter_context(ours)
        command = [*_interpreter(), "-m", "trioqueue", "run", f"--parent={theirs.fileno()}"]
        passed = [theirs.fileno()]
        if listener is None:
            passed += inherited_descriptors()
        else:
            passed.append(listener.fileno())
            command.append(f"--listen=fd://{listener.fileno()}")
        process = subprocess.Popen(
            [*command, *arguments],
            env={name: value for name, value in env.items() if name != DETACHED},
            pass_fds=passed,
            # Out of a terminal's reach, whose Ctrl+C would kill the children of handlers.
            start_new_session=True,
            **options,
        )
        on_failure.pop_all()
    send(ours, [str(folder) for folder in sys.path])
    return Launched(process, ours)


def inherited_descriptors() -> list[int]:
    """Those that this process was given beside its standard streams, such as systemd's socket."""
    found = []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # the listing's own
            if descriptor > 2 and os.get_inheritable(descriptor):
                found.append(descriptor)
    return found


def _interpreter() -> list[str]:
    """This one, with its options."""
    # As `multiprocessing` does; nothing public gives them.
    options: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    if getattr(sys.stdout, "write_through", False):
        options.append("-u")
    if os.getcwd() not in sys.path:  # `-m` would let a queue.py there hide the standard one
        options.append("-P")
    return [sys.executable, *options]
