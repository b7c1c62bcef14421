"""Serves an ASGI app and the health endpoints: Hypercorn's protocols on sockets of our own."""

from trioqueue.model.errors import needs_extra

with needs_extra("http"):
    from trioqueue.runtime.http.server import HttpServer

__all__ = ["HttpServer"]
