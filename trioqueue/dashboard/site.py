"""Lets a request in, or not, and turns its view's answer into a response."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial

import psycopg
from starlette.datastructures import MutableHeaders
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import Message, Receive, Scope, Send

from trioqueue import App, ConfigurationError, DuplicateJob, InvalidJob, JobChanged, TrioqueueError
from trioqueue.dashboard import actions, pages
from trioqueue.dashboard.rendering import Page, Redirect, View, link, render
from trioqueue.dashboard.shown import Outdated

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class Dashboard:
    """An ASGI app, to mount at any path. `app` is an `App`, or a database URL.

    `authorize` is given each Starlette request, and lets it in by returning `True`.
    """

    def __init__(
        self,
        app: App | str,
        *,
        authorize: Callable[[Request], bool | Awaitable[bool]],
        read_only: bool = False,
    ) -> None:
        if not callable(authorize):
            raise ConfigurationError(
                "authorize must be a function from a request to True or False: the dashboard "
                "shows every job's args, and can delete jobs"
            )
        self._app = app if isinstance(app, App) else App(app, migrate=False)
        self._authorize = authorize
        self._read_only = read_only
        routes = [
            Route(path, partial(self._answer, view), methods=[method])
            for method, views in [("GET", pages.VIEWS), ("POST", actions.VIEWS)]
            for path, view in views.items()
        ]
        files = StaticFiles(packages=[(__package__, "static")])
        # It raises its 404 and 405.
        static = Mount("/static", ExceptionMiddleware(files))
        self._router = Router([*routes, static], redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif scope["type"] == "http" and (reason := await self._refusal(Request(scope, receive))):
            await PlainTextResponse(reason, 403)(scope, receive, send_with_headers)
        else:
            await self._router(scope, receive, send_with_headers)

    async def _refusal(self, request: Request) -> str | None:
        allowed = self._authorize(request)
        # Only `True`: a function that forgot a call or an await must not let everyone in.
        if (await allowed if inspect.isawaitable(allowed) else allowed) is not True:
            return "Not authorised. With `trioqueue ui`, open the address that it printed."
        if request.method in ("GET", "HEAD"):
            return None
        if self._read_only:
            return "This dashboard is read-only."
        return None if _is_same_origin(request) else "Changes must come from the dashboard's pages."

    async def _answer(self, view: View, request: Request) -> Response:
        try:
            async with self._app.connect():
                answer = await view(self._app, request)
        except (TrioqueueError, psycopg.Error) as error:
            answer = _error_page(error, request)
        if isinstance(answer, Redirect):
            return RedirectResponse(link(request, answer.path, **answer.query), 303)
        html = render(answer, request, schema=self._app.settings.schema, read_only=self._read_only)
        return HTMLResponse(html, answer.status)


def _is_same_origin(request: Request) -> bool:
    """Browsers set both headers, and pages cannot. The first is sent only to secure origins."""
    if (site := request.headers.get("sec-fetch-site")) is not None:
        return site == "same-origin"
    origin = request.headers.get("origin", "")
    return "://" in origin and origin.partition("://")[2] == request.headers.get("host")


def _error_page(error: Exception, request: Request) -> Page:
    status, title = 503, "The database failed"
    back = "All jobs", "/jobs"
    if isinstance(error, LookupError):
        status, title = 404, "Not found"
    elif isinstance(error, InvalidJob):
        status, title = 400, "That cannot be done"
    elif isinstance(error, JobChanged | Outdated | DuplicateJob):
        status, title = 409, "Nothing was changed"
        id = request.query_params.get("id", "")
        back = (f"See job {id}", f"/jobs/{id}") if id.isdecimal() else ("See the queues", "/queues")
    return Page("error", title, {"message": str(error).partition("\n")[0], "back": back}, status)
