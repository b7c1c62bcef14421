"""Serves the dashboard on loopback, behind a token, for `ui`, `dev` and `demo --ui`."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import click

from trioqueue import App
from trioqueue.cli.connecting import forget_settings

LOOPBACK = "127.0.0.1"

port_option = click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="The dashboard's. Default: a free one."
)


class DashboardServer:
    """Serves the dashboard behind a new token.

    Creating it makes this process forget the settings in its environment.
    """

    def __init__(
        self, app: App, port: int, *, host: str = LOOPBACK, read_only: bool = False
    ) -> None:
        from trioqueue.dashboard import with_token

        forget_settings()  # the server itself has no database, so it never counts as a worker
        self._token = secrets.token_urlsafe(24)
        self.server = App(
            http=with_token(app, self._token, read_only=read_only),
            listen_addr=_address(host, port),
            shutdown_timeout=1,
        )

    @asynccontextmanager
    async def running(self, *, signals: bool) -> AsyncIterator[App]:
        async with self.server.running(signals=signals):
            address = _address(*self.server.http_address)
            click.echo(f"Dashboard: http://{address}/?token={self._token}")
            yield self.server


def _address(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"
