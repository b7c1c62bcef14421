"""Runs an `HttpServer` in the test's own loop, and talks to it byte by byte."""

import contextlib
import http.client
import socket

import h11
import trio

from trioqueue.model.errors import sole_leaf
from trioqueue.model.settings import Settings
from trioqueue.runtime.http import HttpServer

PATIENCE = 30


@contextlib.asynccontextmanager
async def serving(app, *, is_ready=lambda: True, routes=None, **settings):
    """Leaving the block interrupts and settles the server, as a cancelled runtime does."""
    settings.setdefault("listen_addr", "127.0.0.1:0")
    server = HttpServer(app, Settings(**settings), is_ready, routes or {})
    try:
        with trio.fail_after(PATIENCE):
            async with trio.open_nursery() as nursery:
                await nursery.start(server.run)
                yield server
                server.interrupt()
                await server.settle()
                nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        error = sole_leaf(group)
        raise error from error.__cause__


def only(scope_type):
    """Makes an ASGI app, without lifespan support, of a function for one type of scope."""

    def decorate(function):
        async def app(scope, receive, send):
            if scope["type"] == scope_type:
                await function(scope, receive, send)

        return app

    return decorate


async def respond(send, body=b"hello", status=200):
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


@only("http")
async def hello(scope, receive, send):
    await respond(send)


def request(path="/", *headers, method="GET"):
    return "\r\n".join([f"{method} {path} HTTP/1.1", "host: test", *headers, "", ""]).encode(
        "latin-1"
    )


class Client:
    """Connects with no checkpoint, so a server in this loop has not yet accepted it."""

    def __init__(self, address):
        self.stream = trio.SocketStream(
            trio.socket.from_stdlib_socket(socket.create_connection(address))
        )
        self._unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stream.socket.close()

    async def send(self, data):
        await self.stream.send_all(data)

    async def get(self, path="/"):
        await self.send(request(path))
        return await self.response()

    async def response(self):
        """The status, the headers and the body."""
        parser = h11.Connection(h11.CLIENT)
        parser.send(h11.Request(method="GET", target="/", headers=[("host", "test")]))
        if self._unread:
            parser.receive_data(self._unread)
        head, body = None, b""
        while not isinstance(event := parser.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                parser.receive_data(await self.stream.receive_some())
            elif isinstance(event, h11.Response):
                head = event
            elif isinstance(event, h11.Data):
                body += event.data
        self._unread = parser.trailing_data[0]
        return head.status_code, dict(head.headers), body

    async def rest(self):
        """Everything until the server closes the connection."""
        return self._unread + b"".join([chunk async for chunk in self.stream])


async def get(server, path="/"):
    """The status and the body, on a connection of its own."""
    with Client(server.address) as client:
        status, _, body = await client.get(path)
    return status, body


def send_get(port, path="/"):
    """A blocking connection with a request under way, for a server in another process."""
    connection = http.client.HTTPConnection("127.0.0.1", int(port), timeout=PATIENCE)
    try:
        connection.request("GET", path)
    except OSError:
        connection.close()
        raise
    return connection


def fetch(port, path="/"):
    """Blocks, and returns the status and the text."""
    with contextlib.closing(send_get(port, path)) as connection:
        response = connection.getresponse()
        return response.status, response.read().decode()


def is_refused(port):
    try:
        socket.create_connection(("127.0.0.1", int(port)), PATIENCE).close()
    except ConnectionRefusedError, ConnectionResetError:
        return True
    return False
