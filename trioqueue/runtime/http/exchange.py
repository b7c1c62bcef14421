"""One request or WebSocket: the task that runs the app, and its `receive` and `send`."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from urllib.parse import quote

import trio

from trioqueue.model.errors import sole_leaf
from trioqueue.model.service import InFlight
from trioqueue.model.tracebacks import log_error
from trioqueue.runtime.http.asgi import ASGIApp, Message, Scope, call_app

# Hypercorn's end of an exchange. `None` tells it that the app has returned.
ToClient = Callable[[Message | None], Awaitable[None]]

# Well within the 60 s after which common load balancers close a silent connection.
PING_INTERVAL = 20.0
# How long a client gets to answer the app's close frame.
CLOSE_TIMEOUT = 10.0

_UNREAD_MESSAGES = 10
_NORMAL_CLOSURE, _GOING_AWAY, _ABNORMAL_CLOSURE = 1000, 1001, 1006


class WebSocketClosed(ConnectionError):
    """What `send` raises on a closed WebSocket; ASGI asks for an `OSError`."""


class Exchange(ABC):
    """One call of the ASGI app, and the messages that pass between it and the client."""

    def __init__(self, scope: Scope, to_client: ToClient) -> None:
        self._scope = scope
        self._to_client = to_client
        self._to_app, self._from_client = trio.open_memory_channel[Message](_UNREAD_MESSAGES)
        self._task: trio.lowlevel.Task | None = None

    def in_flight(self) -> InFlight:
        method = self._scope.get("method", "WebSocket")
        # Quoted, and without the query, which may hold secrets: this goes to the log.
        path = quote(self._scope["path"], errors="replace")
        return InFlight(f"HTTP request {quote(method)} {path}", self._task)

    async def run(self, app: ASGIApp) -> None:
        self._task = trio.lowlevel.current_task()
        error = await call_app(app, self._scope, self._receive, self._send)
        await self._finish(error)

    async def deliver(self, message: Message) -> None:
        """Pass on what the client sent, waiting while the app is behind."""
        if message["type"].endswith(".disconnect"):
            # Never waits, or an app that answered without reading its body would hang here.
            self.disconnect()
            return
        try:
            await self._to_app.send(message)
        except trio.ClosedResourceError:
            return

    def disconnect(self) -> None:
        self._to_app.close()

    async def _receive(self) -> Message:
        try:
            return await self._from_client.receive()
        except trio.EndOfChannel:
            await trio.lowlevel.checkpoint()
            return self._last_message()

    @abstractmethod
    def _last_message(self) -> Message: ...

    @abstractmethod
    async def _send(self, message: Message) -> None:
        """The one checkpoint comes first, so a cancelled `send` leaves the protocol as it was."""

    async def _finish(self, error: BaseException | None) -> None:
        if error is not None:
            log_error(error, "%s failed", self.in_flight().description)
            await trio.lowlevel.checkpoint_if_cancelled()
        await self._to_client(None)


class HttpExchange(Exchange):
    """An HTTP request and its response, trailers included."""

    def __init__(self, scope: Scope, to_client: ToClient) -> None:
        super().__init__(scope, to_client)
        self._last_part = "http.response.body"
        self._trailers: list[tuple[bytes, bytes]] = []
        self._answered = False

    def _last_message(self) -> Message:
        return {"type": "http.disconnect"}

    async def _receive(self) -> Message:
        if self._answered:
            await trio.lowlevel.checkpoint()
            return self._last_message()
        return await super()._receive()

    async def _send(self, message: Message) -> None:
        await trio.lowlevel.checkpoint()
        if self._answered:  # ASGI says to ignore what is sent after the response
            return
        kind = message["type"]
        if kind == "http.response.start" and message.get("trailers"):
            self._last_part = "http.response.trailers"
        elif kind == "http.response.trailers":
            # HTTP/2 has one block of trailers, and Hypercorn drops all but the first message.
            self._trailers += message.get("headers", ())
            if message.get("more_trailers"):
                return
            message = {**message, "headers": self._trailers}
        await self._to_client(message)
        if kind == self._last_part and not message.get("more_body"):
            self._answered = True


class WebSocketExchange(Exchange):
    """A WebSocket, kept alive by pings.

    Once `draining` is set it closes as "going away", and waits `grace` seconds for the reply.
    """

    def __init__(
        self,
        scope: Scope,
        to_client: ToClient,
        ping: Callable[[], Awaitable[None]],
        draining: trio.Event,
        grace: float,
    ) -> None:
        super().__init__(scope, to_client)
        # Beyond Hypercorn's 2.3: `send` raises once closed, and a disconnect has a reason.
        scope["asgi"]["spec_version"] = "2.5"
        self._ping = ping
        self._draining = draining
        self._grace = grace
        self._accepted = trio.Event()
        self._close_sent = trio.Event()
        self._close_code: int | None = None
        self._close_reason = ""

    async def run(self, app: ASGIApp) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._go_away)
            nursery.start_soon(self._keep_alive)
            await super().run(app)
            nursery.cancel_scope.cancel()

    async def deliver(self, message: Message) -> None:
        if message["type"] == "websocket.disconnect":
            self._note_close(message)
        await super().deliver(message)

    def disconnect(self) -> None:
        self._note_close({"code": _ABNORMAL_CLOSURE})
        super().disconnect()

    def _last_message(self) -> Message:
        code, reason = self._close_code, self._close_reason
        return {"type": "websocket.disconnect", "code": code, "reason": reason}

    def _note_close(self, message: Message) -> None:
        """The side that closes first gives the code and the reason."""
        if self._close_code is None:
            self._close_code = message.get("code", _NORMAL_CLOSURE)
            self._close_reason = message.get("reason") or ""

    async def _keep_alive(self) -> None:
        """Ping until a close frame has been sent, and hang up if that is not answered."""
        await self._accepted.wait()
        while not self._close_sent.is_set():
            with trio.move_on_after(PING_INTERVAL) as quiet:
                await self._close_sent.wait()
            if quiet.cancelled_caught:
                await self._ping()
        await trio.sleep(CLOSE_TIMEOUT)
        await self._to_client(None)

    async def _go_away(self) -> None:
        await self._accepted.wait()
        await self._draining.wait()
        await self._close({"type": "websocket.close", "code": _GOING_AWAY})
        await trio.sleep(self._grace)
        await self._to_client(None)

    async def _close(self, message: Message) -> None:
        if self._close_code is None:
            self._note_close(message)
            await self._to_client(message)
            self._close_sent.set()

    async def _send(self, message: Message) -> None:
        await trio.lowlevel.checkpoint()
        if message["type"] == "websocket.close":
            await self._close(message)
        elif self._close_code is not None:
            # Or an app that only ever sends would never learn that it can stop.
            raise WebSocketClosed(f"the WebSocket is closed (code {self._close_code})")
        else:
            await self._to_client(message)
            if message["type"] == "websocket.accept":
                self._accepted.set()

    async def _finish(self, error: BaseException | None) -> None:
        if error is not None:
            leaf = sole_leaf(error)
            # Frameworks turn the error from `send` into one of their own.
            if isinstance(leaf, WebSocketClosed) or isinstance(leaf.__context__, WebSocketClosed):
                error = None
        if error is None and self._accepted.is_set():
            code = _GOING_AWAY if self._draining.is_set() else _NORMAL_CLOSURE
            await self._close({"type": "websocket.close", "code": code})
        await super()._finish(error)
