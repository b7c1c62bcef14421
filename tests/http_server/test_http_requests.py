import asyncio
import contextvars
import logging

import fastapi
import httpx
import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from support.serving import Client, get, hello, only, request, respond, serving
from trioqueue.model.errors import ConfigurationError
from trioqueue.model.service import inside_work
from trioqueue.runtime.http import connection, wire

WEBSOCKET = ("connection: upgrade", "upgrade: websocket", "sec-websocket-version: 13")
KEY = "sec-websocket-key: dGhlIHNhbXBsZSBub25jZQ=="


async def test_fastapi_is_served_with_large_bodies_and_blocking_endpoints():
    api = fastapi.FastAPI()

    @api.post("/echo")
    async def echo(request: fastapi.Request):
        return fastapi.Response(await request.body())

    @api.get("/items/{name}")
    def item(name: str):
        return {"name": name}

    body = bytes(range(256)) * 40_000
    async with serving(api) as server:
        url = f"http://127.0.0.1:{server.address[1]}"
        async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=None) as client:
            assert (await client.post("/echo", content=body)).content == body
            assert (await client.get("/items/café")).json() == {"name": "café"}


async def test_health_is_always_up_and_readiness_follows_the_runtime():
    ready = False
    async with serving(hello, is_ready=lambda: ready) as server:
        assert [(await get(server, path))[0] for path in ("/healthz", "/readyz")] == [200, 503]
        ready = True
        assert await get(server, "/readyz?verbose") == (200, b"OK\n")


async def test_health_endpoints_can_be_moved_and_routes_come_before_the_app():
    async def metrics(scope, receive, send):
        await respond(send, b"metrics")

    settings = {"health_path": "/live", "ready_path": "/ready"}
    async with serving(hello, routes={"/metrics": metrics}, **settings) as server:
        paths = ["/live", "/ready", "/metrics", "/metrics/more", "/healthz"]
        bodies = [(await get(server, path))[1] for path in paths]
    assert bodies == [b"OK\n", b"OK\n", b"metrics", b"hello", b"hello"]


async def test_two_endpoints_on_one_path_are_refused():
    with pytest.raises(ConfigurationError, match="ready_path is '/healthz', which is already"):
        async with serving(hello, ready_path="/healthz"):
            pass


async def test_without_an_app_only_the_health_endpoints_exist():
    async with serving(None) as server:
        assert [(await get(server, path))[0] for path in ("/healthz", "/")] == [200, 404]
        with Client(server.address) as client:
            await client.send(request("/healthz", *WEBSOCKET, KEY))
            assert (await client.response())[0] == 403


async def test_each_request_is_inside_work_with_a_clean_context():
    user = contextvars.ContextVar("user", default=None)
    seen = []

    @only("http")
    async def app(scope, receive, send):
        seen.append((scope["path"], user.get(), inside_work.get(), dict(scope["state"])))
        user.set("alice")
        scope["state"]["user"] = "alice"
        await respond(send)

    async with serving(app) as server:
        with Client(server.address) as client:
            await client.send(request("/1") + request("/2"))
            await client.response(), await client.response(), await client.get("/3")
    assert seen == [(path, None, True, {}) for path in ("/1", "/2", "/3")]


@pytest.mark.parametrize(
    "error",
    [
        ValueError("broken"),
        SystemExit(3),
        KeyboardInterrupt(),
        asyncio.CancelledError(),
        BaseExceptionGroup("several", [SystemExit(), OSError()]),
    ],
    ids=repr,
)
async def test_whatever_a_request_raises_is_a_500_and_a_log_record(error, caplog):
    @only("http")
    async def app(scope, receive, send):
        raise error

    async with serving(app) as server:
        assert (await get(server, "/a%0Ab?token=secret"))[0] == 500
        assert (await get(server, "/healthz"))[0] == 200
    [record] = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert record.getMessage() == "HTTP request GET /a%0Ab failed"
    assert record.exc_info[1] is error


async def test_a_response_that_breaks_off_does_not_look_complete():
    @only("http")
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"half", "more_body": True})
        raise ValueError

    async with serving(app) as server:
        with Client(server.address) as client:
            await client.send(request())
            assert (await client.rest()).endswith(b"4\r\nhalf\r\n")


async def test_a_line_break_in_a_response_header_is_refused():
    @only("http")
    async def app(scope, receive, send):
        await send(
            {"type": "http.response.start", "status": 200, "headers": [(b"a", b"b\r\nc: d")]}
        )

    async with serving(app) as server:
        assert await get(server) == (500, b"")


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (request("/", *WEBSOCKET, KEY, "sec-websocket-protocol: caf\xe9"), 400),
        (request("/", *WEBSOCKET, KEY, "sec-websocket-extensions: \xff"), 400),
        (request("/", *WEBSOCKET), 400),
        (request("/", "connection: upgrade, close", "upgrade: h2c", "http2-settings: \xff!"), 200),
        (request("/caf\xe9"), 400),
        (request("/", "content-length: many"), 400),
        (request("/", "big: " + "x" * 200_000), 431),
        (b"\x16\x03\x01\x02\x00\x01\r\n\r\n", 400),
    ],
    ids=lambda value: repr(value)[-40:],
)
async def test_a_malformed_request_is_answered_and_harms_no_one(sent, status, caplog, mock_clock):
    async with serving(hello) as server:
        with Client(server.address) as bystander, Client(server.address) as client:
            await client.send(sent)
            assert (await client.response())[0] == status
            assert await client.rest() == b""
            assert (await bystander.get())[0] == 200
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


@given(
    st.sampled_from(
        [
            b"",
            request(),
            request("/", "transfer-encoding: chunked", method="POST"),
            request("/", *WEBSOCKET, KEY),
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0",
        ]
    ),
    st.binary(max_size=40),
    st.booleans(),
)
async def test_no_bytes_stop_the_server_or_leave_work_behind(start, noise, wait_for_answer):
    async with serving(hello) as server:
        with Client(server.address) as client:
            await client.send(start + noise)
            if wait_for_answer:
                await client.stream.send_eof()
                await client.rest()
        assert await get(server) == (200, b"hello")
        server.stop_intake()
        await server.drain()


async def test_an_upload_that_the_app_never_reads_gets_its_answer_and_ends(mock_clock):
    @only("http")
    async def app(scope, receive, send):
        await trio.testing.wait_all_tasks_blocked(0.02)  # until every buffer is full
        await respond(send, status=413)

    async with serving(app) as server:
        with Client(server.address) as client:
            await client.send(request("/", "transfer-encoding: chunked", method="POST"))
            await client.send(b"1\r\nx\r\n" * 50 + b"100000\r\n" + b"x" * 2**20)
            assert (await client.response())[0] == 413
            assert await client.rest() == b""
        await server.drain()


async def test_a_client_that_has_finished_sending_still_gets_its_response():
    @only("http")
    async def app(scope, receive, send):
        while (await receive())["type"] != "http.disconnect":
            pass
        await respond(send)

    async with serving(app) as server:
        with Client(server.address) as client:
            await client.send(request())
            await client.stream.send_eof()
            assert (await client.response())[2] == b"hello"


@only("http")
async def endless(scope, receive, send):
    with trio.move_on_after(float(scope["query_string"] or "inf")):
        await send({"type": "http.response.start", "status": 200})
        while True:
            await send({"type": "http.response.body", "body": b"x" * 2**24, "more_body": True})


async def test_a_client_that_stops_reading_cannot_defeat_the_apps_own_timeout():
    async with serving(endless) as server:
        with Client(server.address) as client:
            await client.send(request("/?0.2"))
            await client.stream.receive_some(1)
            await server.drain()
            assert not (await client.rest()).endswith(b"0\r\n\r\n")


async def test_a_client_that_stops_reading_is_dropped_in_the_end(monkeypatch):
    monkeypatch.setattr(wire, "SEND_TIMEOUT", 0.05)
    last = []

    @only("http")
    async def app(scope, receive, send):
        await receive()
        await respond(send, b"x" * 2**25)
        last.append(await receive())

    async with serving(app) as server:
        with Client(server.address) as client:
            await client.send(request())
            await client.stream.receive_some(1)
            await server.drain()
    assert last == [{"type": "http.disconnect"}]


@pytest.mark.parametrize("sent", [b"", b"GET / HT"])
async def test_a_connection_that_completes_no_request_is_closed_in_the_end(monkeypatch, sent):
    monkeypatch.setattr(connection, "IDLE_TIMEOUT", 0.05)
    async with serving(hello) as server:
        with Client(server.address) as client:
            await client.send(sent)
            assert await client.rest() == b""


async def test_after_its_response_an_app_is_ignored_and_hears_a_disconnect(caplog):
    last = []

    @only("http")
    async def app(scope, receive, send):
        await respond(send)
        await respond(send, b"again")
        last.append(await receive())

    async with serving(app) as server:
        assert await get(server) == (200, b"hello")
        await server.drain()
    assert last == [{"type": "http.disconnect"}]
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


@pytest.mark.parametrize("coding", [b"chunked", b"identity"])
async def test_the_apps_transfer_encoding_is_ignored(coding):
    @only("http")
    async def app(scope, receive, send):
        headers = [(b"content-length", b"2"), (b"Transfer-Encoding", coding)]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": b"hi"})

    async with serving(app) as server:
        with Client(server.address) as client:
            status, headers, body = await client.get()
    assert (status, body) == (200, b"hi")
    assert b"transfer-encoding" not in headers


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("http://shop:81/a%20b?c=/d", ("/a b", b"/a%20b", b"c=/d", [b"shop:81"])),
        ("HTTPS://[::1]", ("/", b"/", b"", [b"[::1]"])),
        ("http://shop?c", ("/", b"/", b"c", [b"shop"])),
        ("//shop/a", ("//shop/a", b"//shop/a", b"", [b"test"])),
        ("*", ("*", b"*", b"", [b"test"])),
    ],
)
async def test_an_absolute_target_gives_the_path_and_the_host(target, expected):
    seen = []

    @only("http")
    async def app(scope, receive, send):
        hosts = [value for name, value in scope["headers"] if name == b"host"]
        seen.append((scope["path"], scope["raw_path"], scope["query_string"], hosts))
        await respond(send)

    async with serving(app) as server:
        await get(server, target)
    assert seen == [expected]


@pytest.mark.parametrize("target", ["http:///a", "http://user@shop/", "ftp://shop/", "shop"])
async def test_a_target_of_no_known_form_is_a_400(target):
    async with serving(hello) as server:
        with Client(server.address) as client:
            status, headers, _ = await client.get(target)
    assert (status, b"date" in headers) == (400, True)


@pytest.mark.parametrize("http2", [False, True])
async def test_the_apps_date_and_server_headers_are_the_only_ones(http2):
    date = "Sun, 06 Nov 1994 08:49:37 GMT"

    @only("http")
    async def app(scope, receive, send):
        own = [(b"Date", date.encode()), (b"server", b"mine")] if scope["path"] == "/own" else []
        await send({"type": "http.response.start", "status": 200, "headers": own})
        await send({"type": "http.response.body"})

    async with (
        serving(app) as server,
        httpx.AsyncClient(http1=not http2, http2=http2, trust_env=False) as client,
    ):
        url = f"http://127.0.0.1:{server.address[1]}"
        own, plain = [(await client.get(url + path)).headers for path in ("/own", "/")]
    assert (own.get_list("date"), own.get_list("server")) == ([date], ["mine"])
    assert (len(plain.get_list("date")), plain.get_list("server")) == (1, [])
