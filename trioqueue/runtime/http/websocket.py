"""Hypercorn's WebSocket state machine, made to end as ASGI says. These are its internals."""

from typing import Any

from hypercorn.protocol.events import Event, StreamClosed
from hypercorn.protocol.ws_stream import ASGIWebsocketState, WSStream
from wsproto.events import CloseConnection, Message, Ping
from wsproto.frame_protocol import CloseReason


class WebSocketStream(WSStream):
    """A WebSocket that reports the client's close code, and limits messages by their bytes."""

    _ending = CloseConnection(CloseReason.ABNORMAL_CLOSURE)
    _message_bytes = 0

    async def handle(self, event: Event) -> None:
        if isinstance(event, StreamClosed) and self.app_put is not None:
            # Hypercorn would report 1006, whatever the client said.
            self.closed = True
            code, reason = int(self._ending.code), self._ending.reason or ""
            await self.app_put({"type": "websocket.disconnect", "code": code, "reason": reason})
        else:
            await super().handle(event)

    async def app_send(self, message: Any) -> None:
        if message is not None and message["type"] == "websocket.http.response.start":
            message = {"headers": [], **message}
        await super().app_send(message)
        if self.state is ASGIWebsocketState.HTTPCLOSED and not self.closed:
            await self.send(StreamClosed(self.stream_id))

    async def ping(self) -> None:
        if not self.closed:
            await self._send_wsproto_event(Ping())

    async def _accept(self, message: Any) -> None:
        try:
            await super()._accept(message)
        except Exception:
            # Nothing was written, so the client is still owed an HTTP response.
            self.state = ASGIWebsocketState.HANDSHAKE
            self.handshake.accepted = False
            raise

    async def _handle_events(self) -> None:
        assert self.app_put is not None
        for event in self.connection.events():
            if isinstance(event, CloseConnection):  # the client's, or what is wrong with its frame
                await self._end(event)
                return
            if isinstance(event, Ping):
                await self._send_wsproto_event(event.response())
            elif isinstance(event, Message):
                # Hypercorn counts characters, which may be four bytes each.
                data = event.data
                self._message_bytes += len(data.encode() if isinstance(data, str) else data)
                if self._message_bytes > self.buffer.max_length:
                    await self._end(CloseConnection(CloseReason.MESSAGE_TOO_BIG))
                    return
                self.buffer.extend(event)
                if event.message_finished:
                    await self.app_put(self.buffer.to_message())
                    self.buffer.clear()
                    self._message_bytes = 0

    async def _end(self, ending: CloseConnection) -> None:
        self._ending = ending
        await self._send_wsproto_event(CloseConnection(ending.code, ending.reason or None))
        await self.send(StreamClosed(self.stream_id))
