"""Finds out whether LISTEN works, before relying on it.

Behind a pooler in transaction mode, it stays on a server connection that others go on to use, and
they would be sent every notification.
"""

from trioqueue.store.connection.database import Database
from trioqueue.store.connection.sessions import OwnSession, close_session

PROBE_EVERY = 600.0
_PATIENCE = 0.5


async def can_listen(database: Database, session: OwnSession) -> bool:
    return session.traits.is_direct or await delivers(database, session)


async def delivers(database: Database, session: OwnSession) -> bool:
    """Whether `session` hears what is sent over another connection."""
    await session.execute(database.sql["listen_for_probe"])
    sender = await database.open_session()
    try:
        await sender.execute(database.sql["send_probe"])
    finally:
        close_session(sender)
    heard = await session.notifications(_PATIENCE)
    await session.execute(database.sql["unlisten_probe"])
    return bool(heard)
