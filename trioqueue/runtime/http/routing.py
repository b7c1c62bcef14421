"""Answers the health endpoints and the plugins' routes before the user's app."""

from collections.abc import Callable, Mapping
from http import HTTPStatus

from trioqueue.model.errors import ConfigurationError
from trioqueue.model.settings import Settings
from trioqueue.runtime.http.asgi import ASGIApp, Receive, Scope, Send


def route(
    app: ASGIApp | None,
    settings: Settings,
    is_ready: Callable[[], bool],
    routes: Mapping[str, ASGIApp],
    why_not_ready: Callable[[], str | None],
) -> ASGIApp:
    exact = dict(routes)
    for name, path, check in [
        ("health_path", settings.health_path, lambda: True),
        ("ready_path", settings.ready_path, is_ready),
    ]:
        if path in exact:
            raise ConfigurationError(f"{name} is {path!r}, which is already taken; move one")
        exact[path] = _probe(check, why_not_ready)
    fallback = _not_found if app is None else app

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        target = exact.get(scope["path"], fallback) if scope["type"] == "http" else fallback
        await target(scope, receive, send)

    return dispatch


def _probe(check: Callable[[], bool], why_not: Callable[[], str | None]) -> ASGIApp:
    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        if check():
            await _respond(send, HTTPStatus.OK)
        else:
            await _respond(send, HTTPStatus.SERVICE_UNAVAILABLE, why_not())

    return answer


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
    else:
        await _respond(send, HTTPStatus.NOT_FOUND)


async def _respond(send: Send, status: HTTPStatus, reason: str | None = None) -> None:
    body = (f"{status.phrase}: {reason}\n" if reason else f"{status.phrase}\n").encode()
    headers = [
        (b"content-type", b"text/plain; charset=utf-8"),
        (b"content-length", b"%d" % len(body)),
        (b"cache-control", b"no-store"),
    ]
    await send({"type": "http.response.start", "status": status.value, "headers": headers})
    await send({"type": "http.response.body", "body": body})
