"""Hypercorn's HTTP/1 and HTTP/2 state machines, with graceful shutdown.

These subclass its internals, which is why its minor version is pinned.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from wsgiref.handlers import format_date_time

import attrs
import h2.events
import h2.exceptions
import h11
import trio
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from hypercorn.config import Config
from hypercorn.events import Closed, Event, Updated
from hypercorn.protocol import events as stream_events
from hypercorn.protocol.h2 import BUFFER_HIGH_WATER, H2Protocol
from hypercorn.protocol.h11 import STREAM_ID, H11Protocol
from hypercorn.protocol.http_stream import HTTPStream
from hypercorn.protocol.ws_stream import WSStream

from trioqueue.runtime.http.target import in_origin_form
from trioqueue.runtime.http.websocket import WebSocketStream

_PART_BYTES = 2**14


def hypercorn_config() -> Config:
    config = Config()
    config.errorlog = None
    config.include_date_header = False  # it would be added to the app's own
    config.include_server_header = False
    # At its limit Hypercorn closes an HTTP/2 connection, with the requests in flight on it.
    config.keep_alive_max_requests = sys.maxsize
    return config


def _without(name: bytes, headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [header for header in headers if header[0].lower() != name]


def _dated(event: stream_events.Event) -> stream_events.Event:
    if not isinstance(event, stream_events.Response) or any(
        name.lower() == b"date" for name, _ in event.headers
    ):
        return event
    headers = [*event.headers, (b"date", format_date_time(time.time()).encode())]
    return stream_events.Response(event.stream_id, headers, event.status_code)


class Http1(H11Protocol):
    """HTTP/1 on one connection. Responses say `Connection: close` unless `keeps_alive()`."""

    def __init__(self, *arguments: Any, keeps_alive: Callable[[], bool]) -> None:
        super().__init__(*arguments)
        self._keeps_alive = keeps_alive

    @property
    def stream(self) -> HTTPStream | WSStream | None:
        return self._stream

    @stream.setter
    def stream(self, stream: HTTPStream | WSStream | None) -> None:
        # Hypercorn has no other place at which to choose the class of a stream.
        if isinstance(stream, WSStream):
            stream = WebSocketStream(
                *(self.app, self.config, self.context, self.task_group, self.ssl),
                *(self.client, self.server, self.stream_send, stream.stream_id),
            )
        self._stream = stream

    @property
    def busy(self) -> bool:
        return self.stream is not None

    @property
    def expects_bytes(self) -> bool:
        """Whether the client is, or may be, in the middle of sending something."""
        between_requests = (h11.IDLE, h11.DONE, h11.MUST_CLOSE, h11.CLOSED)
        return self.connection.their_state not in between_requests or bool(
            self.connection.trailing_data[0]
        )

    async def handle(self, event: Event) -> None:
        await super().handle(event)
        # Hypercorn leaves a WebSocket open after it refuses a handshake.
        if isinstance(stream := self.stream, WSStream) and stream.closed:
            await self.send(Closed())

    async def stream_send(self, event: stream_events.Event) -> None:
        if isinstance(event, stream_events.Response) and event.status_code >= 200:
            # By ASGI's rule, framing is the server's business.
            headers = _without(b"transfer-encoding", event.headers)
            if isinstance(self.stream, WSStream) or not self._keeps_alive():
                headers = [*_without(b"connection", headers), (b"connection", b"close")]
            event = stream_events.Response(event.stream_id, headers, event.status_code)
        await super().stream_send(_dated(event))

    async def refuse(self) -> None:
        """Answer a request that could not be understood."""
        with suppress(h11.LocalProtocolError):  # a response has begun
            await self._send_error_response(400)

    async def say_goodbye(self) -> None:
        """Does nothing: HTTP/1 has no equivalent of HTTP/2's GOAWAY frame."""

    async def _send_error_response(self, status_code: int) -> None:
        # Through `stream_send`, for its date.
        headers = [(b"content-length", b"0"), (b"connection", b"close")]
        await self.stream_send(stream_events.Response(STREAM_ID, headers, status_code))
        await self.stream_send(stream_events.EndBody(STREAM_ID))

    async def _create_stream(self, request: h11.Request) -> None:
        await super()._create_stream(in_origin_form(request))

    async def _check_protocol(self, event: h11.Request) -> None:
        # HTTP/2 by prior knowledge only: `Upgrade: h2c` is obsolete, and a server may ignore it.
        if event.method == b"PRI":
            await super()._check_protocol(event)


@attrs.define
class _Backlog:
    """What has arrived of a request's body, and waits for the app. Flow control bounds it."""

    data: bytearray = attrs.Factory(bytearray)
    ended: bool = False


class Http2(H2Protocol):
    """HTTP/2 on one connection. New streams are refused unless `takes_requests()`."""

    def __init__(self, *arguments: Any, takes_requests: Callable[[], bool]) -> None:
        super().__init__(*arguments)
        self._takes_requests = takes_requests
        self._backlogs: dict[int, _Backlog] = {}
        # WebSockets go over HTTP/1.1 only: on HTTP/2, nothing would bound their buffers.
        del self.connection.local_settings[SettingCodes.ENABLE_CONNECT_PROTOCOL]

    @property
    def busy(self) -> bool:
        # A stream's buffer outlives it, until its last frame has been written.
        return bool(self.streams or self.stream_buffers)

    @property
    def expects_bytes(self) -> bool:
        return self.closed  # acknowledgements may be on their way, but no request is

    async def initiate(self, *arguments: Any, **keywords: Any) -> None:
        await super().initiate(*arguments, **keywords)
        # Room for every stream's backlog. Twice, since h2 reopens a window only by halves.
        limits = self.connection.local_settings
        room = 2 * limits.max_concurrent_streams * limits.initial_window_size
        self.connection.increment_flow_control_window(room)

    async def handle(self, event: Event) -> None:
        await super().handle(event)
        if isinstance(event, Closed):
            # Frees the requests that wait for a window that will never open.
            for buffer in list(self.stream_buffers.values()):
                await buffer.close()

    async def stream_send(self, event: stream_events.Event) -> None:
        await super().stream_send(_dated(event))
        # Hypercorn lets the app go on filling the buffer of a client that has stopped reading.
        buffer = self.stream_buffers.get(event.stream_id)
        if (
            isinstance(event, stream_events.Body)
            and buffer
            and len(buffer.buffer) >= BUFFER_HIGH_WATER
        ):
            await buffer.drain()

    async def refuse(self) -> None:
        self.connection.close_connection(ErrorCodes.PROTOCOL_ERROR)
        await self._flush()

    async def say_goodbye(self) -> None:
        self.connection.close_connection()
        await self._flush()

    async def _handle_events(self, events: list[h2.events.Event]) -> None:
        for event in events:
            if isinstance(event, h2.events.RequestReceived) and (
                code := self._reason_to_refuse(event)
            ):
                self._reset(event.stream_id, code)
            elif isinstance(event, h2.events.DataReceived):
                self._backlog(event.stream_id).data += event.data
                if padding := event.flow_controlled_length - len(event.data):
                    self.connection.acknowledge_received_data(padding, event.stream_id)
            elif isinstance(event, h2.events.StreamEnded):
                self._backlog(event.stream_id).ended = True
            else:
                await super()._handle_events([event])
        await self._flush()

    def _backlog(self, stream_id: int) -> _Backlog:
        if stream_id not in self._backlogs:
            self._backlogs[stream_id] = _Backlog()
            self.task_group.spawn(self._pass_on, stream_id)
        return self._backlogs[stream_id]

    async def _pass_on(self, stream_id: int) -> None:
        """A task of its own, so that an app that does not read holds back only its own stream."""
        backlog = self._backlogs[stream_id]
        while part := bytes(backlog.data[:_PART_BYTES]):
            del backlog.data[:_PART_BYTES]
            if stream := self.streams.get(stream_id):
                await stream.handle(stream_events.Body(stream_id, part))
            self.connection.acknowledge_received_data(len(part), stream_id)
            await self._flush()
        del self._backlogs[stream_id]
        if backlog.ended and (stream := self.streams.get(stream_id)):
            await stream.handle(stream_events.EndBody(stream_id))

    def _reason_to_refuse(self, request: h2.events.RequestReceived) -> ErrorCodes | None:
        headers = dict(request.headers)
        if headers[b":method"].upper() == b"CONNECT":
            return ErrorCodes.HTTP_1_1_REQUIRED
        # Hypercorn would fail to decode these, and take the connection's other streams with it.
        if not (headers[b":method"] + headers[b":path"].partition(b"?")[0]).isascii():
            return ErrorCodes.PROTOCOL_ERROR
        # This code tells the client that it is safe to send the request again.
        return None if self._takes_requests() else ErrorCodes.REFUSED_STREAM

    async def _send_data(self, stream_id: int) -> None:
        await super()._send_data(stream_id)
        await trio.lowlevel.checkpoint()  # a write that need not wait has none
        if not self.busy:
            await self.send(Updated(idle=True))

    async def _close_stream(self, stream_id: int) -> None:
        await super()._close_stream(stream_id)
        buffer = self.stream_buffers.get(stream_id)
        if buffer is not None and not buffer.complete and not self.closed:
            # The response broke off. Unless told so, the client would wait for the rest.
            self._reset(stream_id, ErrorCodes.INTERNAL_ERROR)
            await buffer.close()
            self.priority.unblock(stream_id)
            await self.has_data.set()
            await self._flush()

    def _reset(self, stream_id: int, code: ErrorCodes) -> None:
        with suppress(h2.exceptions.ProtocolError):  # the client has reset it already
            self.connection.reset_stream(stream_id, code)
