"""The small process above each worker, which sees that nothing outlives it.

The worker cannot do that itself, since it may be killed, or frozen by code that holds the GIL.
"""

import json
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from trioqueue.bridge.processes import descendants
from trioqueue.cli.supervision.channel import send
from trioqueue.cli.supervision.launch import inherited_descriptors

#: Makes a worker print its threads' stacks. Nothing else sends it, and by default it is ignored.
DUMP_STACKS = signal.SIGURG
USER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, DUMP_STACKS, *USER_SIGNALS)


def fork_worker(descriptor: int) -> socket.socket:
    """Returns, with the channel to the supervisor, only in the worker. This process guards it."""
    channel = socket.socket(fileno=descriptor)
    channel.set_inheritable(False)
    with channel.makefile() as lines:
        sys.path[:] = json.loads(lines.readline() or sys.exit(1))
    descendants.adopt_orphans()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    guardian = os.getpid()
    if worker := os.fork():
        _guard(worker, channel)
    os.setpgid(0, 0)
    descendants.die_with_parent()
    if os.getppid() != guardian:
        sys.exit(1)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
    return channel


def _guard(worker: int, channel: socket.socket) -> NoReturn:
    status = None

    def pass_on(number: int, _: object = None) -> None:
        if status is None:
            with suppress(ProcessLookupError):
                os.kill(worker, number)

    def kill_when_told() -> None:
        with suppress(OSError):
            channel.recv(1)
        pass_on(signal.SIGKILL)

    for descriptor in inherited_descriptors():
        os.close(descriptor)
    # Started while the signals are blocked, so that they all go to the main thread.
    threading.Thread(target=kill_when_told, daemon=True).start()
    for number in _PASSED_ON:
        signal.signal(number, pass_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
    send(channel, {"pid": worker})

    while (ended := os.wait())[0] != worker:  # the others are orphans
        pass
    status = ended[1]
    descendants.kill_descendants(descendants.GRACE)
    kill_group(worker)
    send(channel, {"code": os.waitstatus_to_exitcode(status)})
    os._exit(0)


def kill_group(worker: int) -> None:
    """Where orphans cannot be adopted, the worker's process group is all that can be found."""
    if sys.platform != "linux":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(worker, signal.SIGKILL)
