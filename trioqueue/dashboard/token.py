"""The dashboard behind one secret, which a browser trades for a cookie."""

import secrets

from starlette.requests import Request
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from trioqueue import App
from trioqueue.dashboard.site import Dashboard


def with_token(app: App, token: str, *, read_only: bool = False) -> ASGIApp:
    """Lets in `?token=TOKEN`, and `Authorization: Bearer TOKEN`."""

    def is_token(given: str | None) -> bool:
        return bool(given) and secrets.compare_digest(str(given).encode(), token.encode())

    def authorize(request: Request) -> bool:
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        return is_token(request.cookies.get(_cookie(request))) or is_token(bearer)

    dashboard = Dashboard(app, authorize=authorize, read_only=read_only)

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        answer: ASGIApp = dashboard
        if scope["type"] == "http" and is_token(Request(scope).query_params.get("token")):
            # Takes the token out of the address bar.
            answer = RedirectResponse(f"{scope.get('root_path', '')}/", 303)
            answer.set_cookie(_cookie(Request(scope)), token, httponly=True)
        await answer(scope, receive, send)

    return serve


def _cookie(request: Request) -> str:
    """Browsers share a host's cookies among its ports, and two dashboards may be open."""
    _, port = request.scope.get("server") or (None, None)
    return f"trioqueue_{port}"
