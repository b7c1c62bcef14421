"""Requests per second from one process, and from plain Hypercorn on trio. A job is a request."""

import selectors
import socket
import time
from contextlib import ExitStack

from benchmarks.child import BenchmarkError
from benchmarks.web import process
from benchmarks.web.hello import BODY

CONNECTIONS = 32

_REQUEST = b"GET / HTTP/1.1\r\nhost: benchmark\r\n\r\n"


def measure(trial, jobs):
    with (
        process.run_app("hello") as ours,
        process.start("-m", "benchmarks.web.hello", f"{process.HOST}:0") as plain,
    ):
        for server in (ours, plain):
            _rate(server.port, jobs // 10)  # a warm-up
        our_rate, plain_rate = _rate(ours.port, jobs), _rate(plain.port, jobs)
    return {
        "requests/s": our_rate,
        "plain Hypercorn's requests/s": plain_rate,
        "% of plain Hypercorn": 100 * our_rate / plain_rate,
    }


def _rate(port, requests):
    """Each keep-alive connection has one request in flight. No HTTP client is this cheap."""
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        clients = [
            stack.enter_context(socket.create_connection((process.HOST, port)))
            for _ in range(min(CONNECTIONS, requests))
        ]
        start, sent, answered = time.perf_counter(), len(clients), 0
        for client in clients:
            selector.register(client, selectors.EVENT_READ, bytearray())
            client.sendall(_REQUEST)
        while answered < requests:
            if not (ready := selector.select(process.PATIENCE)):
                raise BenchmarkError("the server stopped answering")
            for key, _ in ready:
                if _read_response(key.fileobj, key.data):
                    answered += 1
                    if sent < requests:
                        sent += 1
                        key.fileobj.sendall(_REQUEST)
        return requests / (time.perf_counter() - start)


def _read_response(client, response):
    """Whether the response is now complete."""
    response += (chunk := client.recv(4096))
    if not chunk or not b"HTTP/1.1 200".startswith(response[:12]):
        raise BenchmarkError(f"a request failed: {bytes(response)!r}")
    if complete := response.endswith(BODY):
        response.clear()
    return complete
