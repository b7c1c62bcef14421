"""A private PostgreSQL in a folder, shared by every process that opens that folder."""

from trioqueue.store.embedded.server import EmbeddedServer, start_embedded

__all__ = ["EmbeddedServer", "start_embedded"]
