"""The insert pipeline, for every producer. Nothing reaches the database until all is checked."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
from msgspec.structs import replace

from trioqueue.engine.host import JobHost
from trioqueue.model.checks import check_name
from trioqueue.model.codec import check_encoded, from_json
from trioqueue.model.errors import InvalidJob
from trioqueue.model.kinds import Kind, kind_of
from trioqueue.model.options import Insert, Inserted, Options, check_key, check_options
from trioqueue.plugins.base import InsertBatch, InsertParams
from trioqueue.plugins.insert import run_insert
from trioqueue.plugins.stack import Stack
from trioqueue.store.callers import adapt
from trioqueue.store.rows import EncodedJob, insert_chunks, insert_runs
from trioqueue.store.sessions import Session

_INSERT_POINTS = ("insert_many", "insert_begin", "insert_end")


@attrs.frozen(eq=False)
class Producer:
    """A kind, with all that its inserts resolve once."""

    kind: Kind
    options: Options
    plugins: Stack
    has_plugins: bool


@attrs.define
class Prepared:
    jobs: list[EncodedJob] = attrs.Factory(list)
    # For each job, its args and their kind.
    sources: list[tuple[object, Producer]] = attrs.Factory(list)
    has_plugins: bool = False


class Inserter:
    def __init__(self, host: JobHost) -> None:
        self._host = host
        self._database = host.database
        self._max_bytes = host.settings.max_payload_bytes
        self._producers: dict[type, Producer] = {}

    async def insert(
        self, items: Iterable[object], conn: object, options: Mapping[str, object]
    ) -> list[Inserted]:
        prepared = self.prepare(items, options)
        if conn is not None:
            session = adapt(conn)
            await self._database.check_schema_once(session)
            return await self.insert_prepared(session, prepared)
        async with self._database.borrow() as session:
            return await self.insert_prepared(session, prepared)

    def prepare(self, items: Iterable[object], options: Mapping[str, object]) -> Prepared:
        overrides = check_options(options) if options else {}
        prepared = Prepared()
        # Jobs of one kind share one `Options`, so that the store can send it once.
        shared: dict[type, tuple[Producer, Options]] = {}
        try:
            for item in items:
                args = item.args if isinstance(item, Insert) else item
                if (known := shared.get(type(args))) is None:
                    producer = self._producer(args)
                    prepared.has_plugins |= producer.has_plugins
                    known = shared[type(args)] = producer, replace(producer.options, **overrides)
                producer, merged = known
                if isinstance(item, Insert):
                    merged = replace(merged, **check_options(item.options))
                encoded = producer.kind.codec.encode(args, self._max_bytes)
                if producer.kind.key is not None and merged.key is None:
                    merged = replace(merged, key=_key_of(producer.kind, args))
                prepared.jobs.append((merged, encoded))
                prepared.sources.append((args, producer))
        except InvalidJob as error:
            if prepared.jobs:
                raise InvalidJob(f"at index {len(prepared.jobs)}: {error}") from None
            raise
        return prepared

    def _producer(self, args: object) -> Producer:
        if (producer := self._producers.get(type(args))) is None:
            if isinstance(args, type):
                raise InvalidJob(f"pass an instance, such as {args.__name__}(...), not the class")
            if isinstance(args, tuple):
                raise InvalidJob("give a job its own options with trioqueue.Insert(args, ...)")
            kind = kind_of(type(args), InvalidJob)
            options: dict[str, Any] = {
                "max_attempts": self._host.settings.max_attempts,
                **kind.options,
            }
            plugins = self._host.plugins_for(kind)
            producer = self._producers[type(args)] = Producer(
                kind, Options(kind=kind.name, **options), plugins, plugins.uses(*_INSERT_POINTS)
            )
        return producer

    async def insert_prepared(self, session: Session, prepared: Prepared) -> list[Inserted]:
        if not prepared.has_plugins:
            return await self._store(session, prepared.jobs)

        everyone = self._host.plugins["insert_many"]
        middleware = list(everyone)
        for producer in dict.fromkeys(producer for _, producer in prepared.sources):
            middleware += producer.plugins["insert_many"][len(everyone) :]
        stacks = [producer.plugins for _, producer in prepared.sources]
        pairs = zip(prepared.jobs, prepared.sources, strict=True)
        params = tuple(_to_params(*job, args) for job, (args, _) in pairs)
        batch = InsertBatch(params, session)

        async def store() -> list[Inserted]:
            pairs = zip(params, prepared.jobs, strict=True)
            return await self._store(session, [self._from_params(*pair) for pair in pairs])

        # With nothing to follow the insert, there is nothing to undo.
        if not middleware and not any(stack["insert_end"] for stack in stacks):
            return list(await run_insert(batch, middleware, stacks, store))
        async with session.atomic():
            return list(await run_insert(batch, middleware, stacks, store))

    async def _store(self, session: Session, jobs: Sequence[EncodedJob]) -> list[Inserted]:
        chunks = list(insert_chunks(jobs))
        if len(chunks) <= 1:
            return await self._store_chunk(session, jobs) if jobs else []
        async with session.atomic():
            return [done for chunk in chunks for done in await self._store_chunk(session, chunk)]

    async def _store_chunk(self, session: Session, jobs: Sequence[EncodedJob]) -> list[Inserted]:
        [(ids,)] = await session.execute(self._database.sql["insert_jobs"], [insert_runs(jobs)])
        return [Inserted(id) for id in from_json(ids)]

    def _from_params(self, params: InsertParams, before: EncodedJob) -> EncodedJob:
        """Checks whatever the plugins changed."""
        options, encoded = before
        if params == (untouched := _to_params(options, encoded, params.args)):
            return before
        try:
            if params.encoded_args is not encoded:
                encoded = check_encoded(params.encoded_args, "encoded_args", self._max_bytes)
            return replace(options, **_changed_options(params, untouched)), encoded
        except InvalidJob as error:
            raise InvalidJob(f"after the insert plugins of {options.kind}: {error}") from None


_CHANGEABLE = ("queue", "priority", "max_attempts", "tags", "metadata", "key", "delay", "run_at")
_CLEARABLE = frozenset({"key", "delay", "run_at"})


def _changed_options(params: InsertParams, untouched: InsertParams) -> dict[str, Any]:
    changed = {
        name: value
        for name in _CHANGEABLE
        if (value := getattr(params, name)) != getattr(untouched, name)
    }
    cleared = {name: None for name in _CLEARABLE & changed.keys() if changed[name] is None}
    kind = check_name(params.kind, "kind", InvalidJob)
    return {"kind": kind} | cleared | check_options(changed)


def _to_params(options: Options, encoded: bytes, args: object) -> InsertParams:
    return InsertParams(
        kind=options.kind,
        encoded_args=encoded,
        queue=options.queue,
        priority=options.priority,
        max_attempts=options.max_attempts,
        delay=options.delay,
        run_at=options.run_at,
        tags=list(options.tags or ()),
        metadata=from_json(options.metadata) if options.metadata else {},
        key=options.key,
        args=args,
    )


def _key_of(kind: Kind, args: object) -> str | None:
    assert kind.key is not None
    key = kind.key(args)
    return None if key is None else check_key(key, f"the key of {kind.name}", InvalidJob)
