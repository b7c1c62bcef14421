"""Serves an ASGI app and the health endpoints: Hypercorn's protocols on sockets of our own."""

from importlib.util import find_spec

from trioqueue.model.errors import StartupError

if find_spec("hypercorn") is None:
    raise StartupError("serving HTTP needs Hypercorn: pip install 'trioqueue[http]'")

from trioqueue.runtime.http.asgi import ASGIApp
from trioqueue.runtime.http.server import HttpServer

__all__ = ["ASGIApp", "HttpServer"]
