"""One client's connection, from its acceptance until its last request has returned."""

import contextvars
import logging
import math
from collections.abc import Awaitable, Callable
from typing import Any

import attrs
import trio
from hypercorn.config import Config
from hypercorn.events import Closed, Event, RawData, Updated
from hypercorn.protocol.h11 import H2ProtocolAssumedError
from hypercorn.trio.worker_context import WorkerContext

from trioqueue.model.service import InFlight
from trioqueue.model.tracebacks import log_error
from trioqueue.runtime.http.asgi import ASGIApp, Message, Scope
from trioqueue.runtime.http.exchange import Exchange, HttpExchange, ToClient, WebSocketExchange
from trioqueue.runtime.http.protocols import Http1, Http2, hypercorn_config
from trioqueue.runtime.http.websocket import WebSocketStream
from trioqueue.runtime.http.wire import Wire

logger = logging.getLogger("trioqueue")

Address = tuple[str, int]

# Longer than the 60 s of common load balancers, which fail a request if we close first.
IDLE_TIMEOUT = 75.0
# This soon after a response, the client's next request may already be on its way.
_TURNAROUND = 0.05


@attrs.frozen
class Site:
    """What the connections of one server share."""

    app: ASGIApp
    state: dict[str, Any]
    keeps_alive: Callable[[], bool]
    # How long a client gets to send its first bytes, or to acknowledge a close, in a shutdown.
    grace: float
    draining: trio.Event = attrs.Factory(trio.Event)
    config: Config = attrs.Factory(hypercorn_config)
    context: WorkerContext = attrs.Factory(lambda: WorkerContext(max_requests=None))


class HttpConnection:
    """Feeds one client's bytes to Hypercorn's protocols, and runs a task for each request.

    It replaces Hypercorn's `TCPServer`, and the task group that its protocols use.
    """

    def __init__(self, site: Site, wire: Wire, client: Address, server: Address) -> None:
        self._site = site
        self._wire = wire
        self._client = client
        self._protocol_arguments = (
            *(None, site.config, site.context, self, site.state),
            *(False, client, server, self._on_event),
        )
        self._protocol: Http1 | Http2 = Http1(
            *self._protocol_arguments, keeps_alive=site.keeps_alive
        )
        self._exchanges: set[Exchange] = set()
        self._idle_since = trio.current_time()
        self._used = False
        self._closes_when_idle = site.draining.is_set()
        self._closed = False
        self._context: contextvars.Context
        self._tasks: trio.Nursery
        self._whole = trio.CancelScope()
        self._reading = trio.CancelScope()
        self._waiting = trio.CancelScope()

    async def serve(self) -> None:
        self._context = contextvars.copy_context()
        try:
            with self._whole:
                async with trio.open_nursery() as self._tasks:
                    await self._read_requests()
        except Exception as error:
            log_error(error, "the HTTP connection from %s failed", self._client[0])
        finally:
            self._wire.close()

    def close_when_idle(self) -> None:
        self._closes_when_idle = True
        self._waiting.deadline = self._idle_deadline()

    def interrupt(self) -> None:
        self._whole.cancel()
        # The client is let go now, even if its request is slow to unwind.
        self._wire.stop_writing()

    def in_flight(self) -> list[InFlight]:
        return [exchange.in_flight() for exchange in self._exchanges] or [
            InFlight(f"HTTP connection from {self._client[0]}, which has not finished sending")
        ]

    async def _read_requests(self) -> None:
        with self._reading:
            try:
                await self._read_until_end()
            except OSError:
                self._close()
            except Exception as error:
                # Any client can cause this at will, so it is not worth a traceback or a warning.
                logger.debug("malformed HTTP from %s: %r", self._client[0], error)
                await self._protocol.refuse()
                self._close()
        await self._protocol.handle(Closed())
        for exchange in self._exchanges:
            exchange.disconnect()
        # Otherwise the client has only finished sending, and may be waiting for its response.
        if self._closed:
            if self._protocol.expects_bytes:
                await self._wire.discard_input(self._site.grace)
            self._wire.close()

    async def _read_until_end(self) -> None:
        while True:
            with trio.CancelScope(deadline=self._idle_deadline()) as self._waiting:
                await self._wire.readable()
            data = self._wire.read()
            if data is not None:
                await self._feed(data)
                if not data:
                    return
            elif self._idle_deadline() <= trio.current_time():
                await self._protocol.say_goodbye()
                self._close()
                return

    async def _feed(self, data: bytes) -> None:
        try:
            await self._protocol.handle(RawData(data))
        except H2ProtocolAssumedError as switch:
            self._protocol = Http2(*self._protocol_arguments, takes_requests=self._takes_requests)
            await self._protocol.initiate()
            await self._protocol.handle(RawData(switch.data))

    def _takes_requests(self) -> bool:
        if self._used and self._site.draining.is_set():
            return False
        # A stream that the client resets no longer counts for HTTP/2, but its request runs on.
        return len(self._exchanges) < 2 * self._site.config.h2_max_concurrent_streams

    def _idle_deadline(self) -> float:
        if self._protocol.busy:
            return math.inf
        if not self._closes_when_idle or self._protocol.expects_bytes:
            return self._idle_since + IDLE_TIMEOUT
        grace = self._site.grace
        return self._idle_since + (min(_TURNAROUND, grace) if self._used else grace)

    async def _on_event(self, event: Event) -> None:
        if isinstance(event, RawData):
            await self._write(event.data)
        elif isinstance(event, Updated) and event.idle:
            self._idle_since = trio.current_time()
            self._waiting.deadline = self._idle_deadline()
        elif isinstance(event, Closed):
            self._close()

    async def _write(self, data: bytes) -> None:
        try:
            await self._wire.write(data)
        except OSError:
            self._close()
        except trio.Cancelled:
            self._close()  # nothing can follow half a message
            raise

    def _close(self) -> None:
        self._closed = True
        self._wire.stop_writing()
        self._reading.cancel()

    def spawn(self, function: Callable[..., Awaitable[None]], *arguments: object) -> None:
        self._tasks.start_soon(function, *arguments)

    async def spawn_app(
        self, _app: None, _config: Config, scope: Scope, to_client: ToClient
    ) -> Callable[[Message], Awaitable[None]]:
        exchange: Exchange
        if scope["type"] == "http":
            exchange = HttpExchange(scope, to_client)
        else:
            assert isinstance(self._protocol, Http1)
            stream = self._protocol.stream
            assert isinstance(stream, WebSocketStream)
            exchange = WebSocketExchange(
                scope, to_client, stream.ping, self._site.draining, self._site.grace
            )
        self._used = True
        self._exchanges.add(exchange)
        # The task copies a context in which no app code has run, even if an app pushed the request.
        self._context.run(lambda: self._tasks.start_soon(self._run, exchange, name="HTTP request"))
        return exchange.deliver

    async def _run(self, exchange: Exchange) -> None:
        try:
            await exchange.run(self._site.app)
        finally:
            self._exchanges.remove(exchange)
