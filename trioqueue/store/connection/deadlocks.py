"""Stops a call that waits for a lock of its own caller's transaction.

PostgreSQL cannot see that deadlock, because the transaction is idle, waiting for the call.
"""

import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import psycopg

from trioqueue.model.errors import UsageError
from trioqueue.store.connection.database import Database
from trioqueue.store.connection.sessions import Session
from trioqueue.store.connection.transactions import OpenTransaction

_LOOK_EVERY = 0.1


def waits_on_own_transaction() -> UsageError:
    return UsageError(
        "this call would wait for ever for the transaction that its own caller has open; make it "
        "after that has ended, or, unless it is a wait, pass it that transaction's conn"
    )


@asynccontextmanager
async def refusing_self_deadlock(
    database: Database, session: Session, own: Sequence[OpenTransaction]
) -> AsyncIterator[None]:
    """`session` must be in a transaction, so that a pooler keeps it on one server connection."""
    pids = [pid for block in own if (pid := await block.backend_pid()) is not None]
    if not pids:
        yield
        return
    [(pid,)] = await session.execute(database.sql["backend_pid"])
    watchdog = _Watchdog(database, pid, pids)
    # A thread, since the caller may be blocking. It ends with the block.
    threading.Thread(target=watchdog.run, name="trioqueue deadlock check", daemon=True).start()
    try:
        yield
    except Exception:
        if watchdog.has_cancelled:
            raise waits_on_own_transaction() from None
        raise
    finally:
        watchdog.stop.set()


class _Watchdog:
    """Cancels a session's statement if it waits for certain others. Connects only if need be."""

    def __init__(self, database: Database, pid: int, own_pids: list[int]) -> None:
        self.stop = threading.Event()
        self.has_cancelled = False
        self._database = database
        self._pid = pid
        self._own_pids = own_pids

    def run(self) -> None:
        while not self.has_cancelled and not self.stop.wait(_LOOK_EVERY):
            with suppress(psycopg.Error):
                self._watch()

    def _watch(self) -> None:
        sql, conninfo = self._database.sql, self._database.direct_conninfo
        with psycopg.connect(conninfo, autocommit=True, prepare_threshold=None) as conn:
            while True:
                answer = conn.execute(sql["is_blocked_by"].encode(), [self._pid, self._own_pids])
                if answer.fetchone() == (True,) and not self.stop.is_set():
                    self.has_cancelled = True
                    conn.execute(sql["cancel_statement"].encode(), [self._pid])
                if self.has_cancelled or self.stop.wait(_LOOK_EVERY):
                    return
