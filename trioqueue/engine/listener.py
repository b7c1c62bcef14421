"""Receives the database's notifications. They only save time: a poll stands behind each."""

from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from trioqueue.store.link import Link, LinkFailed

# A frozen connection is as silent as an idle one, so it is asked.
PING_EVERY = 3.0


async def listen(link: Link, on_notice: Callable[[str], None], on_gap: Callable[[], None]) -> None:
    with link:
        while True:
            with suppress(LinkFailed):  # the link has logged it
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
