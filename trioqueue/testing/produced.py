"""What has been inserted and published so far, as typed values."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any

from trioqueue.app import App
from trioqueue.app.topics import Topic
from trioqueue.model.errors import UsageError
from trioqueue.model.job_args import JobKind
from trioqueue.model.kinds import Kind, kind_of
from trioqueue.model.omitted import OMITTED
from trioqueue.store import testing
from trioqueue.store.connection.access import Access
from trioqueue.testing.isolation import check_is_under_test, connected, undrained


async def inserted[T](app: App, kind: JobKind[T], *, conn: object = OMITTED) -> list[T]:
    """The args of the jobs of `kind`, in any state, oldest first, as `conn` sees them."""
    check_is_under_test(app, "inserted")
    marked = kind_of(kind, UsageError)
    return await _read(
        app, conn, marked, lambda db: testing.inserted(db, [marked.name, *marked.aliases])
    )


async def published[T](topic: Topic[T], *, conn: object = OMITTED) -> list[T]:
    """Each message once, oldest first, however many subscriptions the topic has."""
    if topic.app not in undrained:
        raise UsageError("messages are recorded only inside testing.running or testing.isolated")
    return await _read(topic.app, conn, topic._kind, lambda db: testing.published(db, topic.name))


async def _read(
    app: App,
    conn: object,
    kind: Kind,
    query: Callable[[Access], Awaitable[list[testing.StoredArgs]]],
) -> list[Any]:
    db = Access(app._client.database, conn)
    async with nullcontext() if db.is_joined else connected(app):
        return [kind.codec.decode(each.args, each.args_hints) for each in await query(db)]
