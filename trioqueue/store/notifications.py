"""What the SQL functions tell workers by NOTIFY. Each only saves time: a poll stands behind it."""

from typing import Protocol

from trioqueue.store.claims import parse_tokens
from trioqueue.store.rows import Queryable


class Listener(Protocol):
    """Whoever acts on them."""

    def on_jobs_available(self, queue: str | None) -> None:
        """There may be jobs to claim in this queue, or in any."""

    def on_call_for_help(self, peer_group: str) -> None: ...

    def on_paused(self, queue: str) -> None: ...

    def on_cancel(self, worker: int, tokens: list[tuple[int, int]]) -> None: ...

    def on_leader_resigned(self) -> None: ...

    def on_unreported(self) -> None: ...

    def on_suspects(self) -> None:
        """A dead worker's jobs have been rescued."""

    def on_new_shapes(self) -> None:
        """A worker has started with a version of some class that none had before."""


async def listen(db: Queryable, *, jobs: bool, control: bool) -> None:
    """Set which of the two channels it hears."""
    await db.run("listen_for_jobs" if jobs else "unlisten_for_jobs")
    await db.run("listen_for_control" if control else "unlisten_for_control")


async def call_for_help(db: Queryable, peer_group: str) -> None:
    await db.run("call_for_help", [peer_group])


async def listen_for_finished(db: Queryable) -> None:
    """On a channel of its own, which is silent unless someone has asked `jobs.ended_among`."""
    await db.run("listen_finished")


async def ping(db: Queryable) -> None:
    await db.run("ping")


def dispatch(payload: str, listener: Listener) -> None:
    """Ignores what it does not know, which a later release may send."""
    match payload.split():
        case ["queue", queue]:
            listener.on_jobs_available(queue)
        case ["help", peer_group]:
            listener.on_call_for_help(peer_group)
        case ["pause", queue]:
            listener.on_paused(queue)
        case ["cancel", worker, token] if worker.isdecimal():
            listener.on_cancel(int(worker), parse_tokens([token]))
        case ["resigned"]:
            listener.on_leader_resigned()
        case ["unreported"]:
            listener.on_unreported()
        case ["suspects"]:
            listener.on_suspects()
        case ["shapes"]:
            listener.on_new_shapes()
