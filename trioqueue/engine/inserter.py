"""The insert pipeline, for every producer. Nothing reaches the database until all is checked."""

from collections.abc import Awaitable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial

from trioqueue.engine.host import JobHost
from trioqueue.engine.params import from_params, to_params
from trioqueue.engine.preparing import Prepared, Preparer
from trioqueue.model.codec import from_json
from trioqueue.model.current import using_app
from trioqueue.model.kinds import Kind
from trioqueue.model.messages import Published
from trioqueue.model.options import Inserted
from trioqueue.plugins.base import InsertBatch
from trioqueue.plugins.insert import run_insert
from trioqueue.plugins.stack import merge
from trioqueue.store.callers import adapt
from trioqueue.store.direct import call
from trioqueue.store.runs import Run, by_statement, jobs_in, quickest_insert, with_count
from trioqueue.store.sessions import OwnSession, Session, own_transaction


class Inserter:
    def __init__(self, host: JobHost) -> None:
        self.prepare = Preparer(host).prepare
        self._app = host.app
        self._database = host.database
        self._max_bytes = host.settings.max_payload_bytes

    async def insert(
        self,
        items: Iterable[object],
        conn: object,
        options: Mapping[str, object],
        topic: Kind | None = None,
    ) -> list[Inserted]:
        """With a `topic`, the items are its messages."""
        prepared = self.prepare(items, options, topic)
        if conn is not None:
            session = adapt(conn)
            await self._database.check_schema_once(session)
            return await self.insert_prepared(session, prepared)
        return await self._database.use(partial(self._insert_alone, prepared))

    async def _insert_alone(self, prepared: Prepared, session: OwnSession) -> list[Inserted]:
        if prepared.guarded and not session.traits.is_read_committed:
            async with own_transaction(session):
                return await self.insert_prepared(session, prepared)
        return await self.insert_prepared(session, prepared)

    def insert_prepared(self, session: Session, prepared: Prepared) -> Awaitable[list[Inserted]]:
        if prepared.has_plugins:
            return self._store_through_plugins(session, prepared)
        return self._store(session, prepared, prepared.runs)

    async def _store_through_plugins(self, session: Session, prepared: Prepared) -> list[Inserted]:
        producers = dict.fromkeys(producer for producer, _ in prepared.sources)
        middleware = merge(producer.plugins["insert_many"] for producer in producers)
        stacks = [producer.plugins for producer, values in prepared.sources for _ in values]
        jobs = list(jobs_in(prepared.runs))
        pairs = zip(jobs, (args for _, values in prepared.sources for args in values), strict=True)
        params = tuple(to_params(job, args, prepared.topic) for job, args in pairs)
        batch = InsertBatch(params, session)

        def store() -> Awaitable[list[Inserted]]:
            return self._store(session, prepared, from_params(params, jobs, self._max_bytes))

        with using_app(self._app):
            # With nothing to follow the insert, there is nothing to undo.
            if not middleware and not any(producer.plugins["insert_end"] for producer in producers):
                return list(await run_insert(batch, middleware, stacks, store))
            async with session.atomic():
                return list(await run_insert(batch, middleware, stacks, store))

    def _store(
        self, session: Session, prepared: Prepared, runs: Sequence[Run]
    ) -> Awaitable[list[Inserted]]:
        return (self._send if len(runs) == 1 else self._send_all)(session, prepared, runs)

    async def _send_all(
        self, session: Session, prepared: Prepared, runs: Sequence[Run]
    ) -> list[Inserted]:
        statements = by_statement(runs, guarded=prepared.guarded)
        async with session.atomic() if len(statements) > 1 else nullcontext():
            return [job for part in statements for job in await self._send(session, prepared, part)]

    async def _send(
        self, session: Session, prepared: Prepared, runs: Sequence[Run]
    ) -> list[Inserted]:
        sql = self._database.sql
        if prepared.topic is not None:
            answer = await call(session, sql["publish"], prepared.topic, *with_count(runs))
            deliveries, ids = from_json(answer)
            return [Published(id, False, False, deliveries) for id in ids]
        if prepared.guarded:
            ids = await call(session, sql["insert_guarded_jobs"], *with_count(runs))
            return [Inserted(abs(id), id < 0) for id in from_json(ids)]
        query, params = quickest_insert(runs)
        return list(map(Inserted, from_json(await call(session, sql[query], *params))))
