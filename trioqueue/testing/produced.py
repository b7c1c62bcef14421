"""What has been inserted and published so far, as typed values."""

from typing import TypeVar

from trioqueue.app import App, transactions
from trioqueue.app.topics import Topic
from trioqueue.model.errors import UsageError
from trioqueue.model.kinds import OMITTED, kind_of
from trioqueue.store.callers import adapt
from trioqueue.store.rows import json_text
from trioqueue.testing.isolation import check_is_under_test, connected, undrained

T = TypeVar("T")


async def inserted(app: App, kind: type[T], *, conn: object = OMITTED) -> list[T]:
    """The args of the jobs of `kind`, in any state, oldest first, as `conn` sees them."""
    check_is_under_test(app, "inserted")
    marked = kind_of(kind, UsageError)
    stored = await _read(app, conn, "inserted_args", json_text([marked.name, *marked.aliases]))
    return [marked.codec.decode(args) for args in stored]


async def published(topic: Topic[T], *, conn: object = OMITTED) -> list[T]:
    """Each message once, oldest first, however many subscriptions the topic has."""
    if topic.app not in undrained:
        raise UsageError("messages are recorded only inside testing.running or testing.isolated")
    stored = await _read(topic.app, conn, "published_data", topic.name)
    return [topic._kind.codec.decode(data) for data in stored]


async def _read(app: App, conn: object, query: str, subject: str) -> list[str]:
    database = app._binding.database
    if (conn := transactions.resolve_conn(database, conn)) is None:
        async with connected(app):
            rows = await database.run(query, [subject])
    else:
        rows = await adapt(conn).execute(database.sql[query], [subject])
    return [text for (text,) in rows]
