import contextlib
import logging

import fastapi
import pytest
import trio
import wsproto
from wsproto.events import AcceptConnection, CloseConnection, Ping, Request, TextMessage
from wsproto.frame_protocol import CloseReason

from support.serving import Client, get, only, serving
from trioqueue.runtime.http import exchange

ACCEPT = {"type": "websocket.accept"}


class Socket:
    def __init__(self, client):
        self.client = client
        self._protocol = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)

    async def send(self, event):
        await self.client.send(self._protocol.send(event))

    async def receive(self):
        while (event := next(self._protocol.events(), None)) is None:
            self._protocol.receive_data(await self.client.stream.receive_some() or None)
        return event

    async def close_code(self):
        while not isinstance(event := await self.receive(), CloseConnection):
            pass
        return event.code


@contextlib.asynccontextmanager
async def connected(app, **settings):
    async with serving(app, **settings) as server:
        with Client(server.address) as client:
            socket = Socket(client)
            await socket.send(Request(host="test", target="/"))
            yield server, socket


@pytest.mark.parametrize("client_answers", [True, False])
async def test_both_sides_hear_going_away_and_the_drain_ends(client_answers):
    api, codes = fastapi.FastAPI(), []

    @api.websocket("/")
    async def echo(websocket: fastapi.WebSocket):
        await websocket.accept()
        try:
            while True:
                await websocket.send_text(await websocket.receive_text())
        except fastapi.WebSocketDisconnect as disconnect:
            codes.append(disconnect.code)

    async with connected(api, shutdown_timeout=0.4) as (server, socket):
        assert isinstance(await socket.receive(), AcceptConnection)
        await socket.send(TextMessage("café"))
        assert (await socket.receive()).data == "café"
        server.stop_intake()
        assert await socket.close_code() == 1001
        if client_answers:
            await socket.send(CloseConnection(1001))
        await server.drain()
    assert codes == [1001]


async def test_one_accepted_during_the_drain_is_sent_away_too():
    entered, draining = trio.Event(), trio.Event()

    @only("websocket")
    async def app(scope, receive, send):
        entered.set()
        await draining.wait()
        await send(ACCEPT)
        await trio.sleep_forever()

    async with connected(app) as (server, socket):
        await entered.wait()
        server.stop_intake()
        draining.set()
        assert await socket.close_code() == 1001


@pytest.mark.parametrize("ending", ["drain", "client vanishes"])
async def test_an_app_that_only_sends_is_stopped_quietly(ending, caplog):
    api = fastapi.FastAPI()

    @api.websocket("/")
    async def ticker(websocket: fastapi.WebSocket):
        await websocket.accept()
        while True:
            await websocket.send_text("tick")

    async with connected(api, shutdown_timeout=0.4) as (server, socket):
        await socket.receive()
        if ending == "drain":
            server.stop_intake()
            assert await socket.close_code() == 1001
        await socket.client.stream.aclose()
        await server.drain()
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


@pytest.mark.parametrize(("ending", "code"), [("return", 1000), ("raise", 1011), ("close", 4000)])
async def test_the_close_code_tells_how_the_app_ended(ending, code):
    @only("websocket")
    async def app(scope, receive, send):
        await send(ACCEPT)
        if ending == "raise":
            raise SystemExit
        if ending == "close":
            await send({"type": "websocket.close", "code": 4000})

    async with connected(app) as (server, socket):
        assert await socket.close_code() == code
        assert (await get(server, "/healthz"))[0] == 200


def listening(*messages):
    """An app that sends `messages` and waits, and the list that gets its code and reason."""
    endings = []

    @only("websocket")
    async def app(scope, receive, send):
        for message in messages:
            await send(message)
        while (last := await receive())["type"] != "websocket.disconnect":
            pass
        endings.append((last["code"], last.get("reason")))

    return app, endings


@pytest.mark.parametrize("text", ["x" * (2**24 + 1), "é" * (2**23 + 1)], ids=["ascii", "wide"])
async def test_an_oversized_message_ends_the_connection(text):
    app, endings = listening(ACCEPT)
    async with connected(app) as (server, socket):
        await socket.receive()
        await socket.send(TextMessage(text))
        assert await socket.close_code() == 1009
        await server.drain()
    assert endings == [(1009, "")]


@pytest.mark.parametrize(
    ("code", "reason"), [(1000, ""), (4001, "adiós"), (CloseReason.NO_STATUS_RCVD, "")]
)
async def test_the_app_gets_the_clients_close_code_and_reason(code, reason):
    app, endings = listening(ACCEPT)
    async with connected(app) as (server, socket):
        await socket.receive()
        await socket.send(CloseConnection(code, reason or None))
        assert await socket.close_code() == code
        await server.drain()
    assert endings == [(code, reason)]


async def test_a_client_that_leaves_without_a_close_frame_is_an_abnormal_closure():
    app, endings = listening(ACCEPT)
    async with connected(app) as (server, socket):
        await socket.receive()
        await socket.client.stream.aclose()
        await server.drain()
    assert endings == [(1006, "")]


@pytest.mark.parametrize(
    ("frame", "code"), [(b"\x81\x01x", 1002), (b"\x81\x81\0\0\0\0\xff", 1007)], ids=str
)
async def test_both_sides_hear_what_was_wrong_with_a_frame(frame, code):
    app, endings = listening(ACCEPT)
    async with connected(app) as (server, socket):
        await socket.receive()
        await socket.client.send(frame)
        assert await socket.close_code() == code
        await server.drain()
    assert endings[0][0] == code


async def test_a_close_that_the_client_never_answers_still_ends_the_connection(monkeypatch):
    monkeypatch.setattr(exchange, "CLOSE_TIMEOUT", 0.05)
    app, endings = listening(ACCEPT, {"type": "websocket.close", "code": 4000, "reason": "bye"})
    async with connected(app) as (server, socket):
        assert await socket.close_code() == 4000
        await server.drain()
    assert endings == [(4000, "bye")]


DENIAL = [
    {"type": "websocket.http.response.start", "status": 401},
    {"type": "websocket.http.response.body", "body": b"who?"},
]


@pytest.mark.parametrize(
    ("messages", "status"), [([{"type": "websocket.close"}], 403), (DENIAL, 401)]
)
async def test_a_refused_handshake_ends_the_connection(messages, status):
    app, endings = listening(*messages)
    async with connected(app) as (server, socket):
        answered, headers, _ = await socket.client.response()
        assert (answered, headers[b"connection"]) == (status, b"close")
        assert await socket.client.rest() == b""
        await server.drain()
    assert len(endings) == 1


@pytest.mark.parametrize("fault", [{"subprotocol": "unoffered"}, {"headers": [(b"a", b"b\nc")]}])
async def test_an_accept_that_cannot_be_sent_is_a_500(fault, caplog):
    app, _ = listening(ACCEPT | fault)
    async with connected(app) as (server, socket):
        assert (await socket.client.response())[0] == 500
        await server.drain()
    errors = [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]
    assert errors == ["HTTP request WebSocket / failed"]


async def test_a_quiet_websocket_is_pinged(monkeypatch):
    monkeypatch.setattr(exchange, "PING_INTERVAL", 0.01)
    app, _ = listening(ACCEPT)
    async with connected(app) as (_, socket):
        await socket.receive()
        for _ in range(2):
            ping = await socket.receive()
            assert isinstance(ping, Ping)
            await socket.send(ping.response())
