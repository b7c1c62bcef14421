"""Adapts the `conn` that a caller passes."""

import psycopg

from trioqueue.bridge.loops import Loop, current_loop
from trioqueue.model.errors import UsageError
from trioqueue.store.sessions import AsyncSession, Session
from trioqueue.store.trio_connection import TrioConnection


def adapt(conn: object) -> Session:
    if isinstance(conn, psycopg.AsyncConnection):
        wanted = Loop.TRIO if isinstance(conn, TrioConnection) else Loop.ASYNCIO
        if current_loop() is not wanted:
            raise UsageError(
                f"this connection works only under {wanted.value}; take one from "
                "app.transaction() in the task that uses it"
            )
        return AsyncSession(conn)
    raise UsageError(
        f"conn must be a psycopg connection, such as one from app.transaction(), not a "
        f"{type(conn).__name__}"
    )
