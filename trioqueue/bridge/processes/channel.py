"""Pickled messages on a socket between a worker, on trio, and its child, which blocks."""

import os
import pickle
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import trio

_LENGTH = struct.Struct("!Q")
_CHUNK = 2**16


def _frame(message: object) -> bytes:
    pickled = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(pickled)) + pickled


class ParentEnd:
    """The worker's end. One task may send while another receives."""

    def __init__(self, connection: socket.socket) -> None:
        # Not a trio socket, each of whose calls costs a trip through the scheduler.
        self._socket = connection
        self._socket.setblocking(False)
        # The child ended before it had read all that was sent.
        self.has_unread = False

    async def send(self, message: object) -> None:
        """Does nothing if the child has gone, which the receiving task will find."""
        unsent = memoryview(_frame(message))
        try:
            while unsent:
                try:
                    unsent = unsent[self._socket.send(unsent) :]
                except BlockingIOError:
                    await trio.lowlevel.wait_writable(self._socket)
        except OSError, trio.ClosedResourceError:
            self.has_unread = True

    async def receive_all(self, deliver: Callable[[Any], None]) -> None:
        """Returns when the child's end has closed."""
        received = bytearray()
        while True:
            await trio.lowlevel.wait_readable(self._socket)
            try:
                chunk = self._socket.recv(_CHUNK)
            except BlockingIOError:
                continue
            except ConnectionResetError:
                self.has_unread = True
                return
            if not chunk:
                return
            received += chunk
            while len(received) >= _LENGTH.size:
                end = _LENGTH.size + _LENGTH.unpack_from(received)[0]
                if len(received) < end:
                    break
                deliver(pickle.loads(received[_LENGTH.size : end]))
                del received[:end]

    def finish(self) -> None:
        """Tells the child that nothing more will come."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def abandon(self) -> None:
        """Wakes a task that is still sending."""
        trio.lowlevel.notify_closing(self._socket)


class ChildEnd:
    """The child's end. Any thread may send. It stays open until the process has ended."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._pid = os.getpid()
        self._reader = open(descriptor, "rb", closefd=False)  # noqa: SIM115
        self._sending = threading.RLock()

    @property
    def is_inherited(self) -> bool:
        """Whether this is a fork of the child, which must keep off the socket."""
        return os.getpid() != self._pid

    def send(self, message: object) -> None:
        if self.is_inherited:
            return
        unsent = memoryview(_frame(message))
        # If the worker has gone, the keeper is about to end this process.
        with self._sending, suppress(OSError):
            while unsent:
                unsent = unsent[os.write(self._descriptor, unsent) :]

    def receive(self) -> Any:
        """None once the worker has finished with this child."""
        with suppress(OSError, struct.error, pickle.UnpicklingError):  # cut off in mid-message
            if not self.is_inherited:
                [length] = _LENGTH.unpack(self._reader.read(_LENGTH.size))
                return pickle.loads(self._reader.read(length))
        return None
