"""ASGI's types, and the one way in which the server calls an app."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

import trio

from trioqueue.model.service import inside_work

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
# Each framework types the three arguments in its own way.
ASGIApp = Callable[[Any, Any, Any], Awaitable[None]]


# A real Ctrl+C then goes to the main task, so a KeyboardInterrupt caught here is the app's own.
@trio.lowlevel.enable_ki_protection
async def call_app(
    app: ASGIApp, scope: Scope, receive: Receive, send: Send
) -> BaseException | None:
    """Return whatever the app raises, `SystemExit` included. Only cancellation propagates."""
    inside_work.set(True)
    try:
        await app(scope, receive, send)
    except BaseException as error:
        if trio.current_effective_deadline() < trio.current_time() and _only_cancelled(error):
            raise
        # If a cancellation is among the errors, the caller's next checkpoint raises it again.
        return error
    return None


def _only_cancelled(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.split(trio.Cancelled)[1] is None
    return isinstance(error, trio.Cancelled)
