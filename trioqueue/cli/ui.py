"""`trioqueue ui`."""

import click

from trioqueue import App
from trioqueue.cli.connecting import connected
from trioqueue.cli.serving import LOOPBACK, DashboardServer, port_option


@click.command("ui")
@port_option
@click.option("--host", default=LOOPBACK, show_default=True, help="The server has no TLS.")
@click.option("--read-only", is_flag=True, help="Refuse every change.")
@connected
async def command(app: App, port: int, host: str, read_only: bool) -> int:
    """Serve the dashboard until Ctrl+C. Only the address that it prints lets a browser in."""
    dashboard = DashboardServer(app, port, host=host, read_only=read_only)
    stop = dashboard.server.shutdown.signal()
    async with dashboard.running(signals=True) as server:
        await stop
        return (await server.shutdown.drained()).code
