"""Keeps a connection listening for the database's notifications."""

import logging
from contextlib import suppress

import trio

from trioqueue.engine.fetch.standby import Attention
from trioqueue.store import notifications
from trioqueue.store.connection.listening import PROBE_EVERY
from trioqueue.store.connection.reconnecting import ReconnectingConnection, StatementFailed

logger = logging.getLogger("trioqueue")

# A frozen connection is as silent as an idle one, so it is asked.
PING_EVERY = 3.0


class NotificationReceiver:
    """Listens on the channels that it is told to, and passes on what it hears."""

    def __init__(
        self, connection: ReconnectingConnection, listener: notifications.Listener
    ) -> None:
        #: False while it cannot hear anything, as behind a pooler or in an outage.
        self.can_hear = False
        self._connection = connection
        self._listener = listener
        self._attention = Attention.JOBS
        self._waiting = trio.CancelScope()

    def attend(self, attention: Attention) -> None:
        if attention is not self._attention:
            self._attention = attention
            self._waiting.cancel()

    async def run(self) -> None:
        with self._connection as connection:
            while True:
                with suppress(StatementFailed):  # the connection has logged it
                    await (self._receive() if await connection.can_listen() else self._go_deaf())
                self.can_hear = False

    async def _receive(self) -> None:
        connection, listening, has_heard = self._connection, None, True
        while True:
            if listening is not (attention := self._attention):
                jobs, control = attention >= Attention.JOBS, attention >= Attention.CONTROL
                await notifications.listen(connection, jobs=jobs, control=control)
                listening, self.can_hear = attention, True
                if jobs:
                    self._listener.on_jobs_available(None)  # for what was sent before
                continue
            if not has_heard:
                await notifications.ping(connection)
                has_heard = True
                continue
            has_heard = False
            with trio.move_on_after(PING_EVERY) as self._waiting:
                while True:
                    for payload in await connection.notifications():
                        has_heard = True
                        notifications.dispatch(payload, self._listener)

    async def _go_deaf(self) -> None:
        logger.info("LISTEN delivers nothing here, so jobs are found by polling; see listen_url")
        self._connection.close()
        await trio.sleep(PROBE_EVERY)
