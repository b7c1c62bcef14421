"""The HTTP server as a service of the runtime: accepting, draining and the lifespan's place."""

import errno
import logging
import math
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress

import trio

from trioqueue.model.errors import TrioqueueError, UsageError
from trioqueue.model.service import InFlight
from trioqueue.model.settings import Settings
from trioqueue.runtime.http.asgi import ASGIApp
from trioqueue.runtime.http.connection import Address, HttpConnection, Site
from trioqueue.runtime.http.lifespan import Lifespan
from trioqueue.runtime.http.listener import (
    BACKLOG,
    HANDSHAKE_SECONDS,
    open_listener,
    refuse_new_connections,
)
from trioqueue.runtime.http.routing import route
from trioqueue.runtime.http.wire import Wire

logger = logging.getLogger("trioqueue")

_GRACE = 0.5
_OUT_OF_RESOURCES = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM}
_ACCEPT_PAUSE = 0.05
_COMPLAINT_INTERVAL = 60.0


class HttpServer:
    """A `Service` for one run. Without an app it serves only health endpoints and `routes`."""

    def __init__(
        self,
        app: ASGIApp | None,
        settings: Settings,
        is_ready: Callable[[], bool],
        routes: Mapping[str, ASGIApp] = {},
        why_not_ready: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._settings = settings
        self._lifespan = Lifespan(app)
        self._site = Site(
            app=route(app, settings, is_ready, routes, why_not_ready),
            state=self._lifespan.state,
            # A process that is not ready sends its clients back to the load balancer.
            keeps_alive=lambda: self.is_ready() and is_ready(),
            # Waiting for a silent client must not be what makes a shutdown time out.
            grace=min(_GRACE, settings.shutdown_timeout / 4),
        )
        self._address: Address | None = None
        self._listener: socket.socket | None = None
        self._nursery: trio.Nursery
        self._accepting = trio.CancelScope()
        self._connections: set[HttpConnection] = set()
        self._emptied = trio.lowlevel.ParkingLot()
        self._last_complaint = -math.inf

    @property
    def address(self) -> Address:
        """The host and port that the server is bound to."""
        if self._address is None:
            raise UsageError("the HTTP server has no address until it has started")
        return self._address

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        # The port comes first: if it is taken, the app has opened nothing yet.
        with open_listener(self._settings) as listener:
            self._address = listener.getsockname()[:2]
            async with trio.open_nursery() as self._nursery:
                failure: TrioqueueError | None = await self._lifespan.start(self._nursery)
                if failure is None:
                    self._start_accepting(listener)
                    task_status.started()
                    failure = await self._lifespan.crash()
                    self.stop_intake()
                    with trio.move_on_after(self._settings.shutdown_timeout):
                        await self.drain()
                self._nursery.cancel_scope.cancel()
        # Raised out here so that no nursery wraps it in a group.
        assert failure is not None
        raise failure

    def is_ready(self) -> bool:
        return self._listener is not None and not self._site.draining.is_set()

    def stop_intake(self) -> None:
        self._site.draining.set()
        if self._listener is not None and refuse_new_connections(self._listener, self._settings):
            self._accepting.relative_deadline = HANDSHAKE_SECONDS
        else:
            self._close_listener()
        for connection in self._connections:
            connection.close_when_idle()

    async def drain(self) -> None:
        await trio.lowlevel.checkpoint()
        while self._connections or (self._listener is not None and not self.is_ready()):
            await self._emptied.park()

    def in_flight(self) -> list[InFlight]:
        return [work for connection in self._connections for work in connection.in_flight()]

    def interrupt(self) -> None:
        self._site.draining.set()
        self._close_listener()
        for connection in self._connections:
            connection.interrupt()

    async def settle(self) -> None:
        await self.drain()
        if failure := await self._lifespan.stop():
            raise failure

    def _start_accepting(self, listener: socket.socket) -> None:
        self._listener = listener
        self._nursery.start_soon(self._keep_accepting, listener)
        host, port = self.address
        logger.info("Serving HTTP on http://%s:%d", f"[{host}]" if ":" in host else host, port)

    async def _keep_accepting(self, listener: socket.socket) -> None:
        with self._accepting, suppress(trio.ClosedResourceError):
            while self._listener is not None:
                await trio.lowlevel.wait_readable(listener)
                try:
                    self._admit(*listener.accept())
                except OSError as error:
                    # Any other error is about one client, or says that another process has it.
                    if error.errno in _OUT_OF_RESOURCES:
                        self._make_room(error)
                        await trio.sleep(_ACCEPT_PAUSE)
        self._close_listener()

    def _close_listener(self) -> None:
        """First take the connections in the kernel's queue, which closing would reset."""
        listener, self._listener = self._listener, None
        if listener is None or listener.fileno() == -1:
            return
        trio.lowlevel.notify_closing(listener)
        queued = []
        with listener, suppress(OSError):
            for _ in range(2 * BACKLOG):
                with suppress(ConnectionAbortedError):
                    queued.append(listener.accept())
        for client, address in queued:
            self._admit(client, address)
        self._emptied.unpark_all()

    def _admit(self, client: socket.socket, address: Address) -> None:
        connection = HttpConnection(self._site, Wire(client), address[:2], client.getsockname()[:2])
        self._connections.add(connection)
        self._nursery.start_soon(self._serve, connection, name="HTTP connection")

    async def _serve(self, connection: HttpConnection) -> None:
        try:
            await connection.serve()
        finally:
            self._connections.remove(connection)
            if not self._connections:
                self._emptied.unpark_all()

    def _make_room(self, error: OSError) -> None:
        if trio.current_time() >= self._last_complaint + _COMPLAINT_INTERVAL:
            self._last_complaint = trio.current_time()
            logger.error(
                "cannot accept HTTP connections (%s), so idle ones are being closed; "
                "raise the limit on open files (ulimit -n)",
                error.strerror,
            )
        for connection in self._connections:
            connection.close_when_idle()
