"""The insert pipeline, for every producer. Nothing reaches the database until all is checked."""

from collections.abc import Awaitable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial

from trioqueue.engine.produce.plugin_params import from_params, to_params
from trioqueue.engine.produce.preparer import Prepared, Preparer
from trioqueue.engine.produce.sharing import SharedInserts
from trioqueue.engine.registry import Registry
from trioqueue.model.current import using_app
from trioqueue.model.kinds import Kind
from trioqueue.model.options import Inserted
from trioqueue.plugins.base import InsertBatch
from trioqueue.plugins.insert import run_insert
from trioqueue.plugins.stack import merge
from trioqueue.store import inserts
from trioqueue.store.connection.access import Access
from trioqueue.store.connection.database import Database
from trioqueue.store.connection.pool import may_wait_for_other_jobs
from trioqueue.store.connection.sessions import Session
from trioqueue.store.inserts import InsertGroup


class Inserter:
    """Takes an app's new jobs and messages through its insert plugins, and into the database."""

    def __init__(self, app: object, registry: Registry, database: Database) -> None:
        self.prepare = Preparer(registry).prepare
        self._app = app
        self._shared = SharedInserts(database)
        self._database = database
        self._pool_size = registry.settings.pool_size
        self._max_bytes = registry.settings.max_payload_bytes

    async def insert(
        self,
        items: Iterable[object],
        conn: object,
        options: Mapping[str, object],
        topic: Kind | None = None,
    ) -> list[Inserted]:
        """With a `topic`, the items are its messages. With no `conn`, they commit at once."""
        prepared = self.prepare(items, options, topic)
        if conn is None and _can_share(prepared) and may_wait_for_other_jobs(self._pool_size):
            return [await self._shared.insert(prepared.groups[0])]
        access = Access(self._database, conn, locks=prepared.unique_or_dependent)
        store = partial(self.insert_prepared, prepared)
        return await access.use(store, undoes=False, briefly=not prepared.has_plugins)

    def insert_prepared(self, prepared: Prepared, session: Session) -> Awaitable[list[Inserted]]:
        if prepared.has_plugins:
            return self._store_through_plugins(session, prepared)
        return self._store(session, prepared, prepared.groups)

    async def _store_through_plugins(self, session: Session, prepared: Prepared) -> list[Inserted]:
        producers = dict.fromkeys(source.producer for source in prepared.sources)
        middleware = merge(producer.plugins["insert_many"] for producer in producers)
        stacks = [source.producer.plugins for source in prepared.sources for _ in source.values]
        jobs = list(inserts.jobs_in(prepared.groups))
        values = (args for source in prepared.sources for args in source.values)
        params = tuple(
            to_params(job, args, prepared.topic) for job, args in zip(jobs, values, strict=True)
        )
        batch = InsertBatch(params, session)

        def store() -> Awaitable[list[Inserted]]:
            return self._store(session, prepared, from_params(params, jobs, self._max_bytes))

        # With nothing to follow the insert, there is nothing to undo.
        may_undo = middleware or any(producer.plugins["insert_end"] for producer in producers)
        with using_app(self._app):
            async with session.atomic() if may_undo else nullcontext():
                return list(await run_insert(batch, middleware, stacks, store))

    def _store(
        self, session: Session, prepared: Prepared, groups: Sequence[InsertGroup]
    ) -> Awaitable[list[Inserted]]:
        return (self._send if len(groups) == 1 else self._send_all)(session, prepared, groups)

    async def _send_all(
        self, session: Session, prepared: Prepared, groups: Sequence[InsertGroup]
    ) -> list[Inserted]:
        statements = inserts.by_statement(groups, unique_or_dependent=prepared.unique_or_dependent)
        async with session.atomic() if len(statements) > 1 else nullcontext():
            return [job for part in statements for job in await self._send(session, prepared, part)]

    def _send(
        self, session: Session, prepared: Prepared, groups: Sequence[InsertGroup]
    ) -> Awaitable[list[Inserted]]:
        sql = self._database.sql
        if prepared.topic is not None:
            return inserts.publish(session, sql, prepared.topic, groups)
        if prepared.unique_or_dependent:
            return inserts.insert_unique_or_dependent(session, sql, groups)
        return inserts.insert_plain(session, sql, groups)


def _can_share(prepared: Prepared) -> bool:
    """Whether it is one job that needs nothing but its row."""
    is_plain = not (prepared.has_plugins or prepared.unique_or_dependent or prepared.topic)
    return is_plain and len(prepared.groups) == 1 and len(prepared.groups[0].args) == 1
