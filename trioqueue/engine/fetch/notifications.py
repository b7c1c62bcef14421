"""Keeps a connection listening for the database's notifications."""

import logging
from contextlib import suppress
from time import monotonic

import trio

from trioqueue.store import notifications
from trioqueue.store.connection.listening import PROBE_EVERY
from trioqueue.store.connection.reconnecting import ReconnectingConnection, StatementFailed

logger = logging.getLogger("trioqueue")

# A frozen connection is as silent as an idle one, so it is asked.
PING_EVERY = 3.0


async def listen(connection: ReconnectingConnection, listener: notifications.Listener) -> None:
    with connection:
        while True:
            with suppress(StatementFailed):  # the connection has logged it
                if await connection.can_listen():
                    await _receive(connection, listener)
                else:
                    await _rely_on_the_poll(connection)


async def _receive(connection: ReconnectingConnection, listener: notifications.Listener) -> None:
    await notifications.listen(connection)
    listener.on_jobs_available(None)  # for whatever was sent while nobody listened
    heard_at = monotonic()
    while True:
        for payload in await connection.notifications(PING_EVERY):
            heard_at = monotonic()
            notifications.dispatch(payload, listener)
        if monotonic() - heard_at >= PING_EVERY:
            await notifications.ping(connection)
            heard_at = monotonic()


async def _rely_on_the_poll(connection: ReconnectingConnection) -> None:
    logger.info("LISTEN delivers nothing here, so jobs are found by polling; see listen_url")
    connection.close()
    await trio.sleep(PROBE_EVERY)
