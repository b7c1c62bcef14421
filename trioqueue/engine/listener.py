"""Receives the database's notifications. They only save time: a poll stands behind each."""

import logging
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

import trio

from trioqueue.store.link import Link, LinkFailed
from trioqueue.store.listening import PROBE_EVERY

logger = logging.getLogger("trioqueue")

# A frozen connection is as silent as an idle one, so it is asked.
PING_EVERY = 3.0


async def listen(link: Link, on_notice: Callable[[str], None], on_gap: Callable[[], None]) -> None:
    with link:
        while True:
            with suppress(LinkFailed):  # the link has logged it
                if not await link.can_listen():
                    await _rely_on_the_poll(link)
                    continue
                await link.run("listen")
                on_gap()
                heard_at = monotonic()
                while True:
                    for payload in await link.notifications(PING_EVERY):
                        heard_at = monotonic()
                        on_notice(payload)
                    if monotonic() - heard_at >= PING_EVERY:
                        await link.run("ping")
                        heard_at = monotonic()


async def _rely_on_the_poll(link: Link) -> None:
    logger.info("LISTEN delivers nothing here, so jobs are found by polling; see listen_url")
    link.close()
    await trio.sleep(PROBE_EVERY)
