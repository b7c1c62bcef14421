"""The small process that stands between a worker and each of its children.

A child cannot be trusted to end itself, as it may be stuck in C, nor the worker to end it, as it
may be killed. The keeper runs none of the user's code. When the child has died, or the worker has
died or shut its end of the lifeline, it kills all that is left under it, and exits.

The lifeline carries back how the child ended. If the child can, it first writes its last stack to
a pipe, which the worker reads afterwards.
"""

import faulthandler
import os
import pkgutil
import select
import signal
import sys
import time
from contextlib import suppress

from trioqueue.bridge.processes.descendants import adopt_orphans, die_with_parent, kill_descendants

# It ends a process by default, and hardly any program uses it.
STACK_SIGNAL = signal.SIGVTALRM
_SHOW_STACK_SECONDS = 0.2
# A fork of the worker may hold the lifeline open, so the keeper also looks whose child it is.
_LOOK_EVERY = 0.25
# systemd sends its signal to all of a service's processes, but the worker decides when these end.
_IGNORED = signal.SIGINT, signal.SIGTERM


def main() -> None:
    """Takes the function that the child runs, the worker's pid, and the descriptors."""
    entry, (worker, stack, lifeline, *descriptors) = sys.argv[1], map(int, sys.argv[2:])
    for number in _IGNORED:
        signal.signal(number, _do_nothing)  # SIG_IGN would be passed on to subprocesses
    adopt_orphans()
    if (child := os.fork()) == 0:
        os.close(lifeline)
        _become_child(stack, descriptors)
        pkgutil.resolve_name(entry)(*descriptors)
        return
    for descriptor in stack, *descriptors:
        os.close(descriptor)
    _Keeper(worker, child, lifeline).keep()
    os._exit(0)


def _do_nothing(*_: object) -> None:
    pass


def _become_child(stack: int, descriptors: list[int]) -> None:
    os.setpgid(0, 0)
    die_with_parent()
    for descriptor in stack, *descriptors:
        os.set_inheritable(descriptor, False)
    faulthandler.enable(stack, all_threads=False, c_stack=False)
    faulthandler.register(STACK_SIGNAL, stack, all_threads=False, chain=True)
    child = os.getpid()

    def after_fork() -> None:
        if os.getppid() == child:
            faulthandler.disable()
            faulthandler.unregister(STACK_SIGNAL)
            for number in _IGNORED:
                if signal.getsignal(number) is _do_nothing:
                    signal.signal(number, signal.SIG_DFL)

    os.register_at_fork(after_in_child=after_fork)


class _Keeper:
    """Watches one child and its worker, and reaps the orphans that it adopts."""

    def __init__(self, worker: int, child: int, lifeline: int) -> None:
        self._worker = worker
        self._child = child
        self._lifeline = lifeline
        self._status: int | None = None
        self._signalled, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, _do_nothing)

    def keep(self) -> None:
        while self._is_alive() and os.getppid() == self._worker:
            if self._lifeline in self._wait(_LOOK_EVERY, self._lifeline):
                break
        if self._is_alive():
            os.kill(self._child, STACK_SIGNAL)
            deadline = time.monotonic() + _SHOW_STACK_SECONDS
            while self._is_alive() and (left := deadline - time.monotonic()) > 0:
                self._wait(left)
        if self._status is None:
            os.kill(self._child, signal.SIGKILL)
            _, self._status = os.waitpid(self._child, 0)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child, signal.SIGKILL)
        with suppress(OSError):  # the worker has gone
            os.write(self._lifeline, b"%d" % os.waitstatus_to_exitcode(self._status))
        kill_descendants()

    def _is_alive(self) -> bool:
        while self._status is None and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == self._child:
                self._status = ended[1]
        return self._status is None

    def _wait(self, seconds: float, *descriptors: int) -> list[int]:
        """Returns those that can be read. A signal ends the wait too."""
        poll = select.poll()  # select() cannot take the high descriptors of a busy worker
        for descriptor in self._signalled, *descriptors:
            poll.register(descriptor, select.POLLIN)
        ready = [descriptor for descriptor, _ in poll.poll(seconds * 1000)]
        if self._signalled in ready:
            os.read(self._signalled, 4096)
        return ready
