"""The web dashboard, as an ASGI app for trio or asyncio."""

from trioqueue.model.errors import needs_extra

with needs_extra("dashboard"):
    from trioqueue.dashboard.site import Dashboard
    from trioqueue.dashboard.token import with_token

__all__ = ["Dashboard", "with_token"]
