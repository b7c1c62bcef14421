"""A client's socket. Every wait on it can be cancelled, unlike those of Hypercorn's server."""

import socket
from contextlib import suppress

import trio

from trioqueue.bridge.processes.forks import close_in_forks

_CHUNK = 2**16
# A client that takes nothing for this long has stopped reading.
SEND_TIMEOUT = 60.0


class Wire:
    """A client's non-blocking socket. Writes go out whole and in order, or time out."""

    def __init__(self, client: socket.socket) -> None:
        self._socket = client
        self._writing = trio.StrictFIFOLock()
        client.setblocking(False)
        close_in_forks(client)
        with suppress(OSError):  # already reset, which the first read finds out
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    async def readable(self) -> None:
        await trio.lowlevel.wait_readable(self._socket)

    def read(self) -> bytes | None:
        """What has arrived: `None` if nothing has, and `b""` if nothing more will."""
        try:
            return self._socket.recv(_CHUNK)
        except BlockingIOError:
            return None

    async def write(self, data: bytes) -> None:
        """Has a checkpoint only if it must wait. Raises `OSError` if the client is gone."""
        try:
            self._writing.acquire_nowait()
        except trio.WouldBlock:
            await self._writing.acquire()
        try:
            rest = memoryview(data)
            while rest:
                try:
                    rest = rest[self._socket.send(rest) :]
                except BlockingIOError:
                    await self._writable()
        finally:
            self._writing.release()

    async def _writable(self) -> None:
        with trio.move_on_after(SEND_TIMEOUT), suppress(trio.ClosedResourceError):
            await trio.lowlevel.wait_writable(self._socket)
            return
        raise ConnectionAbortedError("the client has stopped reading")

    def stop_writing(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    async def discard_input(self, seconds: float) -> None:
        """Closing with unread input resets the connection, which can destroy the response."""
        with trio.move_on_after(seconds), suppress(OSError):
            while self.read() != b"":
                await self.readable()

    def close(self) -> None:
        if self._socket.fileno() != -1:
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()
