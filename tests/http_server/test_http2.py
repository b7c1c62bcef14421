import contextlib
import contextvars
import logging

import h2.connection
import trio
import trio.testing
from h2.errors import ErrorCodes
from h2.events import (
    ConnectionTerminated,
    DataReceived,
    StreamEnded,
    StreamReset,
    TrailersReceived,
    WindowUpdated,
)

from support.serving import Client, only, respond, serving


class Http2Client:
    def __init__(self, client):
        self.client = client
        self.protocol = h2.connection.H2Connection()
        self.protocol.initiate_connection()
        self._events = []

    async def request(self, path, *, end=True):
        stream = self.protocol.get_next_available_stream_id()
        headers = {":method": "POST", ":path": path, ":scheme": "http", ":authority": "test"}
        headers["te"] = "trailers"
        self.protocol.send_headers(stream, list(headers.items()), end_stream=end)
        await self.flush()
        return stream

    async def flush(self):
        await self.client.send(self.protocol.data_to_send())

    async def next(self, kind):
        while True:
            while self._events:
                if isinstance(event := self._events.pop(0), kind):
                    return event
            data = await self.client.stream.receive_some()
            assert data, f"the connection ended before any {kind.__name__}"
            self._events = self.protocol.receive_data(data)


@contextlib.asynccontextmanager
async def connected(chunks=None):
    release = trio.Event()

    @only("http")
    async def app(scope, receive, send):
        if scope["path"] == "/slow":
            await release.wait()
        if scope["path"] == "/stream":
            await send({"type": "http.response.start", "status": 200})
            for number in range(200):
                await send({"type": "http.response.body", "body": b"x" * 2**14, "more_body": True})
                chunks.append(number)
        if scope["path"] == "/broken":
            await send({"type": "http.response.start", "status": 200})
            raise ValueError
        await respond(send, b"x" * 2**20 if scope["path"] == "/big" else scope["path"].encode())

    async with serving(app) as server:
        with Client(server.address) as client:
            yield server, Http2Client(client), release


async def test_a_drain_finishes_open_streams_refuses_new_ones_and_says_goodbye():
    async with connected() as (server, client, release):
        slow = await client.request("/slow")
        await client.request("/quick")
        assert (await client.next(DataReceived)).data == b"/quick"
        server.stop_intake()
        late = await client.request("/late")
        refusal = await client.next(StreamReset)
        assert (refusal.stream_id, refusal.error_code) == (late, ErrorCodes.REFUSED_STREAM)
        release.set()
        assert (await client.next(StreamEnded)).stream_id == slow
        assert (await client.next(ConnectionTerminated)).error_code == ErrorCodes.NO_ERROR
        assert await client.client.rest() == b""


async def test_a_body_that_comes_after_its_response_does_not_harm_other_streams():
    async with connected() as (_, client, release):
        await client.request("/slow")
        upload = await client.request("/quick", end=False)
        await client.next(StreamEnded)
        client.protocol.send_data(upload, b"late", end_stream=True)
        await client.request("/quick")
        await client.next(StreamEnded)
        release.set()
        assert (await client.next(DataReceived)).data == b"/slow"


async def test_a_response_that_breaks_off_resets_its_stream():
    async with connected() as (server, client, _):
        await client.request("/broken")
        assert (await client.next(StreamReset)).error_code == ErrorCodes.INTERNAL_ERROR
        server.stop_intake()
        await client.next(ConnectionTerminated)


async def test_a_client_that_cancels_or_leaves_in_mid_response_leaves_no_work_behind():
    async with connected() as (server, client, _):
        cancelled = await client.request("/big")
        await client.next(DataReceived)
        client.protocol.reset_stream(cancelled)
        await client.request("/big")
        await client.client.stream.aclose()
        await server.drain()


async def test_a_client_that_stops_reading_holds_the_app_back():
    chunks = []
    async with connected(chunks) as (_, client, _):
        await client.request("/stream")
        await client.next(DataReceived)
        await trio.testing.wait_all_tasks_blocked(0.02)
        assert len(chunks) < 10


async def test_resetting_streams_cannot_pile_up_requests_without_limit():
    async with connected() as (server, client, _):
        for _ in range(300):
            client.protocol.reset_stream(await client.request("/slow"))
        await client.request("/quick")
        assert (await client.next(StreamReset)).error_code == ErrorCodes.REFUSED_STREAM
        assert len(server.in_flight()) == 200


async def test_a_path_that_is_not_ascii_costs_only_its_own_stream(caplog):
    async with connected() as (_, client, release):
        await client.request("/slow")
        bad = await client.request("/café")
        refusal = await client.next(StreamReset)
        assert (refusal.stream_id, refusal.error_code) == (bad, ErrorCodes.PROTOCOL_ERROR)
        release.set()
        assert (await client.next(DataReceived)).data == b"/slow"
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


async def test_trailers_that_are_sent_in_parts_all_arrive():
    @only("http")
    async def app(scope, receive, send):
        trailers = {"type": "http.response.trailers"}
        await send({"type": "http.response.start", "status": 200, "trailers": True})
        await send({"type": "http.response.body", "body": b"hi"})
        await send(trailers | {"headers": [(b"a", b"1")], "more_trailers": True})
        await send(trailers | {"headers": [(b"b", b"2")]})

    async with serving(app) as server:
        with Client(server.address) as socket:
            client = Http2Client(socket)
            await client.request("/")
            assert (await client.next(TrailersReceived)).headers == [(b"a", b"1"), (b"b", b"2")]


async def test_a_pushed_request_starts_with_a_clean_context():
    user = contextvars.ContextVar("user", default=None)
    seen = {}

    @only("http")
    async def app(scope, receive, send):
        seen[scope["path"]] = user.get()
        user.set("alice")
        if scope["path"] == "/":
            await send({"type": "http.response.push", "path": "/pushed", "headers": []})
        await respond(send)

    async with serving(app) as server:
        with Client(server.address) as socket:
            client = Http2Client(socket)
            await client.request("/")
            await client.next(StreamEnded), await client.next(StreamEnded)
    assert seen == {"/": None, "/pushed": None}


async def test_uploads_that_are_not_read_hold_back_only_themselves():
    body, release, bodies = bytes(range(256)) * 2**11, trio.Event(), []

    @only("http")
    async def app(scope, receive, send):
        if scope["path"] == "/slow":
            await release.wait()
        parts = [await receive()]
        while parts[-1]["more_body"]:
            parts.append(await receive())
        bodies.append(b"".join(part["body"] for part in parts))
        await respond(send)

    async def upload(stream, sent=0):
        """How much has been sent when the server stops opening the window."""
        while sent < len(body):
            if size := min(client.protocol.local_flow_control_window(stream), 4096):
                part = body[sent : sent + size]
                sent += len(part)
                client.protocol.send_data(stream, part, end_stream=sent == len(body))
                await client.flush()
                continue
            is_held = stream in slow and not release.is_set()
            with trio.move_on_after(0.2 if is_held else 5) as quiet:
                await client.next(WindowUpdated)
            if quiet.cancelled_caught:
                break
        return sent

    async with serving(app) as server:
        with Client(server.address) as socket:
            client = Http2Client(socket)
            slow = [await client.request("/slow", end=False) for _ in range(2)]
            sent = [await upload(stream) for stream in slow]
            assert max(sent) < len(body)
            quick = await client.request("/quick", end=False)
            assert await upload(quick) == len(body)
            assert (await client.next(StreamEnded)).stream_id == quick
            release.set()
            for stream, done in zip(slow, sent, strict=True):
                await upload(stream, done)
                await client.next(StreamEnded)
    assert bodies == [body] * 3
