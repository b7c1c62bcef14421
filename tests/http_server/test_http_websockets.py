import contextlib
import logging

import fastapi
import pytest
import trio
import wsproto
from wsproto.events import AcceptConnection, CloseConnection, Request, TextMessage

from support.serving import Client, get, only, serving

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


async def test_an_oversized_message_ends_the_connection():
    @only("websocket")
    async def app(scope, receive, send):
        await send(ACCEPT)
        while (await receive())["type"] != "websocket.disconnect":
            pass

    async with connected(app) as (server, socket):
        await socket.receive()
        await socket.send(TextMessage("x" * (2**24 + 1)))
        assert await socket.close_code() == 1009
        await server.drain()
