"""The ASGI lifespan protocol. Its methods return failures, for the server to raise."""

import logging
from typing import Any

import trio

from trioqueue.model.errors import StartupError, TrioqueueError, sole_leaf
from trioqueue.model.tracebacks import log_error
from trioqueue.runtime.http.asgi import ASGIApp, Message, call_app


class Lifespan:
    """Runs an ASGI app's startup and shutdown, and holds the `state` that requests share."""

    def __init__(self, app: ASGIApp | None) -> None:
        self.state: dict[str, Any] = {}
        self._app = app
        self._to_app, self._from_server = trio.open_memory_channel[Message](2)
        self._started = False
        self._stopping = False
        self._listened = False
        self._failed: Message | None = None
        self._error: BaseException | None = None
        self._startup_answered = trio.Event()
        self._ended = trio.Event()

    async def start(self, nursery: trio.Nursery) -> StartupError | None:
        self._to_app.send_nowait({"type": "lifespan.startup"})
        nursery.start_soon(self._run, name="ASGI lifespan")
        await self._startup_answered.wait()
        return None if self._started else self._failure(StartupError, "failed to start")

    async def crash(self) -> TrioqueueError:
        """Wait until the lifespan fails while it should be running, which may be never."""
        await self._ended.wait()
        if self._stopping or (failure := self._failure(TrioqueueError, "crashed")) is None:
            await trio.sleep_forever()
        self._stopping = True
        return failure

    async def stop(self) -> TrioqueueError | None:
        if self._stopping or not self._started:
            return None
        self._stopping = True
        self._to_app.send_nowait({"type": "lifespan.shutdown"})
        await self._ended.wait()
        return self._failure(TrioqueueError, "failed to shut down")

    async def _run(self) -> None:
        scope = {
            "type": "lifespan",
            "asgi": {"version": "3.0", "spec_version": "2.0"},
            "state": self.state,
        }
        try:
            if self._app is not None:
                self._error = await call_app(self._app, scope, self._receive, self._send)
        finally:
            if not self._started and self._failed is None:
                self._go_without()
            self._startup_answered.set()
            self._ended.set()

    def _go_without(self) -> None:
        """By ASGI's rule, an app that raises instead of answering has no lifespan support."""
        if self._error is not None:
            log_error(
                self._error,
                "the ASGI app raised on the lifespan scope, so it is served without a lifespan",
                level=logging.WARNING if self._listened else logging.DEBUG,
            )
        self._error = None

    async def _receive(self) -> Message:
        self._listened = True
        return await self._from_server.receive()

    async def _send(self, message: Message) -> None:
        # No checkpoint: an app that reports a failure gets to raise it before anyone looks.
        match message["type"]:
            case "lifespan.startup.complete":
                self._started = True
            case "lifespan.shutdown.complete":
                self._ended.set()
            case "lifespan.startup.failed" | "lifespan.shutdown.failed":
                self._failed = message
                self._ended.set()
            case other:
                raise ValueError(f"{other!r} is not a lifespan message")
        self._startup_answered.set()

    def _failure[E: TrioqueueError](self, kind: type[E], what: str) -> E | None:
        if self._error is not None:
            leaf = sole_leaf(self._error)
            reason = f"{type(leaf).__name__}: {leaf}"
        elif self._failed is not None:
            reason = str(self._failed.get("message", "")).strip() or "it gave no reason"
        else:
            return None
        failure = kind(f"the ASGI app's lifespan {what}: {reason}")
        failure.__cause__ = self._error
        return failure
