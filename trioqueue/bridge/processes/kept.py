"""A child process under a keeper, as the worker sees it."""

import logging
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress

import trio

from trioqueue.bridge.processes.channel import ParentEnd
from trioqueue.bridge.processes.errors import Place
from trioqueue.bridge.processes.forks import close_in_forks

logger = logging.getLogger("trioqueue")

# The most that a process which has been killed is waited for.
END_SECONDS = 5.0

_PATH = "_TRIOQUEUE_CHILD_PATH"
_BOOTSTRAP = (
    f"import os, sys; sys.path[:] = os.environ.pop('{_PATH}').split(os.pathsep); "
    "from trioqueue.bridge.processes.keeper import main; main()"
)
# As `faulthandler` writes a frame.
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class KeptProcess:
    """The ways to reach a child, and once it has ended, how and where it did."""

    def __init__(
        self, keeper: int, lifeline: socket.socket, channel: socket.socket, control: socket.socket
    ) -> None:
        self.keeper = keeper
        # The child's own id, which is that of its process group, once it has said it.
        self.pid: int | None = None
        self.channel = ParentEnd(channel)
        # Negative for a signal.
        self.exit_code: int = -signal.SIGKILL
        self.last_stack: list[Place] = []
        self._lifeline = lifeline
        self._control = control

    def tell(self, notice: bytes) -> None:
        """Sends one byte to the child's listening thread, which hears it during a job too."""
        with suppress(OSError):  # it has gone
            self._control.send(notice)

    def kill(self) -> None:
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def _read_report(self, dump: bytes) -> None:
        frames = _FRAME.findall(dump.decode(errors="replace"))
        stack = [Place(file, int(line), name) for file, line, name in frames]
        if stack and stack[-1].file == "<string>":  # the bootstrap
            stack.pop()
        self.last_stack = stack[::-1]
        report = b""
        with suppress(OSError):
            report = self._lifeline.recv(64, socket.MSG_DONTWAIT)
        if report:
            self.exit_code = int(report)
        elif self.pid is not None:  # the keeper was killed itself
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)


@asynccontextmanager
async def open_kept_process(entry: str) -> AsyncIterator[KeptProcess]:
    """Call `entry`, a `module:function`, in a new interpreter, with its ends of the two sockets.

    After the block, it and all its descendants have gone.
    """
    with ExitStack() as ours:
        with ExitStack() as theirs:
            # Nobody reads it until the child has gone, so a long stack must be cut short, not wait.
            reading, writing = os.pipe()
            dump = ours.enter_context(open(reading, "rb", buffering=0))  # noqa: ASYNC230
            theirs.callback(os.close, writing)
            os.set_blocking(reading, False)
            os.set_blocking(writing, False)
            ends, descriptors = [], [writing]
            for _ in range(3):
                near, far = socket.socketpair()
                close_in_forks(near)
                close_in_forks(far)  # or a fork made during the start would hide the child's end
                ends.append(ours.enter_context(near))
                descriptors.append(theirs.enter_context(far).fileno())
            keeper = await trio.lowlevel.open_process(
                [*_python(), "-c", _BOOTSTRAP, entry, *map(str, [os.getpid(), *descriptors])],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=os.environ | {_PATH: os.pathsep.join(map(str, sys.path))},
                start_new_session=True,  # out of reach of a terminal's Ctrl+C
            )
        process = KeptProcess(keeper.pid, *ends)
        try:
            yield process
        finally:
            process.kill()
            process.channel.abandon()
            with trio.move_on_after(END_SECONDS, shield=True) as waiting:
                await keeper.wait()
            if waiting.cancelled_caught:
                logger.error(
                    "something under process %d outlives SIGKILL; it may be stuck in the kernel, "
                    "or run as another user",
                    keeper.pid,
                )
            process._read_report(dump.read() or b"")


def _python() -> list[str]:
    """This interpreter, with those of its options that change what a handler does."""
    options = {"utf8": sys.flags.utf8_mode} | sys._xoptions
    return [
        sys.executable,
        *["-O"] * sys.flags.optimize,
        *["-B"] * sys.dont_write_bytecode,
        *[f"-X{name}" if value is True else f"-X{name}={value}" for name, value in options.items()],
        *[f"-W{option}" for option in sys.warnoptions],
    ]
