"""What `app.jobs`, `app.queues` and their like have in common."""

from typing import TYPE_CHECKING

from trioqueue.engine.client import Client
from trioqueue.store.connection.access import Access

if TYPE_CHECKING:
    from trioqueue.app import App


class Api:
    """One group of an app's methods.

    They take `conn`, a connection whose transaction they become part of. Left out, it is that of an
    `app.transaction()` or Django `atomic()` that the calling task or thread has open, if any.
    `conn=None` commits at once, and is the default of those that change settings and not jobs.
    """

    def __init__(self, app: App) -> None:
        self._app = app

    @property
    def _client(self) -> Client:
        return self._app._client

    def _reader(self, conn: object) -> Access:
        return Access(self._client.database, conn)

    def _writer(self, conn: object) -> Access:
        return Access(self._client.database, conn, locks=True)
