"""The insert pipeline, for every producer. Nothing reaches the database until all is checked."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, islice, repeat
from typing import Any

import attrs
from msgspec.structs import replace

from trioqueue.engine.host import JobHost
from trioqueue.engine.params import from_params, to_params
from trioqueue.model.codec import from_json
from trioqueue.model.errors import InvalidJob
from trioqueue.model.kinds import Kind, kind_of
from trioqueue.model.messages import Published
from trioqueue.model.options import Insert, Inserted, Options, check_key, check_options
from trioqueue.plugins.base import InsertBatch
from trioqueue.plugins.insert import run_insert
from trioqueue.plugins.stack import Stack, merge
from trioqueue.store.callers import adapt
from trioqueue.store.direct import call
from trioqueue.store.rows import EncodedJob, insert_chunks, insert_runs
from trioqueue.store.sessions import Session, own_transaction

_INSERT_POINTS = ("insert_many", "insert_begin", "insert_end")
_ENCODED_TOGETHER = 250


@attrs.frozen(eq=False)
class Producer:
    """A kind, with all that its inserts resolve once."""

    kind: Kind
    options: Options
    plugins: Stack
    has_plugins: bool


@attrs.define
class Prepared:
    topic: str | None
    jobs: list[EncodedJob] = attrs.Factory(list)
    # For each job, its args and their kind.
    sources: list[tuple[object, Producer]] = attrs.Factory(list)
    has_plugins: bool = False
    # Whether any job is unique, or has dependencies.
    guarded: bool = False


class Inserter:
    def __init__(self, host: JobHost) -> None:
        self._host = host
        self._database = host.database
        self._max_bytes = host.settings.max_payload_bytes
        self._producers: dict[Kind, Producer] = {}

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
        async with self._database.borrow() as session:
            if prepared.guarded and not session.traits.is_read_committed:
                async with own_transaction(session):
                    return await self.insert_prepared(session, prepared)
            return await self.insert_prepared(session, prepared)

    def prepare(
        self, items: Iterable[object], options: Mapping[str, object], topic: Kind | None = None
    ) -> Prepared:
        if not isinstance(items, Iterable) or hasattr(type(items), "__trioqueue_kind__"):
            raise InvalidJob(f"pass a list of jobs, not a {type(items).__name__}")
        overrides = check_options(options) if options else {}
        prepared = Prepared(topic.name if topic else None)
        # Jobs of one kind share one `Options`, so that the store can send it once.
        shared: dict[type, tuple[Producer, Options]] = {}
        try:
            for values, own_options in _alike(items):
                if (known := shared.get(type(values[0]))) is None:
                    producer = self._producer(topic or _kind_of(values[0]))
                    known = producer, replace(producer.options, **overrides)
                    shared[type(values[0])] = known
                producer, merged = known
                if own_options:
                    merged = replace(merged, **check_options(own_options))
                self._add(prepared, values, producer, merged)
        except InvalidJob as error:
            error.index = len(prepared.jobs)
            if error.index:
                error.args = (f"at index {error.index}: {error}",)
            raise
        return prepared

    def _add(
        self, prepared: Prepared, values: list[object], producer: Producer, options: Options
    ) -> None:
        """Lazily, so that `prepared.jobs` ends just before a job that is refused."""
        kind = producer.kind
        prepared.has_plugins |= producer.has_plugins
        prepared.guarded |= bool(kind.unique_key or options.after)
        keys: Iterable[str | None] = repeat(options.key)
        if options.key is not None:
            options = replace(options, key=None)
        elif kind.key is not None:
            keys = map(partial(_key_of, kind), values)
        unique_keys = map(kind.unique_key, values) if kind.unique_key else repeat(None)
        encoded = kind.codec.encode_all(values, self._max_bytes)
        prepared.jobs += zip(repeat(options), encoded, keys, unique_keys)
        prepared.sources += zip(values, repeat(producer))

    def _producer(self, kind: Kind) -> Producer:
        if (producer := self._producers.get(kind)) is None:
            options = dict(kind.options)
            options.setdefault("max_attempts", self._host.settings.max_attempts)
            plugins = self._host.plugins_for(kind)
            producer = self._producers[kind] = Producer(
                kind, Options(kind=kind.name, **options), plugins, plugins.uses(*_INSERT_POINTS)
            )
        return producer

    async def insert_prepared(self, session: Session, prepared: Prepared) -> list[Inserted]:
        if not prepared.has_plugins:
            return await self._store(session, prepared, prepared.jobs)

        producers = dict.fromkeys(producer for _, producer in prepared.sources)
        middleware = merge(producer.plugins["insert_many"] for producer in producers)
        stacks = [producer.plugins for _, producer in prepared.sources]
        pairs = zip(prepared.jobs, prepared.sources, strict=True)
        params = tuple(to_params(job, args, prepared.topic) for job, (args, _) in pairs)
        batch = InsertBatch(params, session)

        async def store() -> list[Inserted]:
            jobs = from_params(params, prepared.jobs, self._max_bytes)
            return await self._store(session, prepared, jobs)

        # With nothing to follow the insert, there is nothing to undo.
        if not middleware and not any(stack["insert_end"] for stack in stacks):
            return list(await run_insert(batch, middleware, stacks, store))
        async with session.atomic():
            return list(await run_insert(batch, middleware, stacks, store))

    async def _store(
        self, session: Session, prepared: Prepared, jobs: Sequence[EncodedJob]
    ) -> list[Inserted]:
        chunks = list(insert_chunks(jobs, guarded=prepared.guarded)) if jobs[1:2] else ()
        if len(chunks) <= 1:
            return await self._send(session, prepared, jobs) if jobs else []
        async with session.atomic():
            return [done for chunk in chunks for done in await self._send(session, prepared, chunk)]

    async def _send(
        self, session: Session, prepared: Prepared, jobs: Sequence[EncodedJob]
    ) -> list[Inserted]:
        sql, runs, count = self._database.sql, insert_runs(jobs), str(len(jobs))
        if prepared.topic is not None:
            answer = await call(session, sql["publish"], prepared.topic, runs, count)
            deliveries, ids = from_json(answer)
            return [Published(id, False, False, deliveries) for id in ids]
        if prepared.guarded:
            ids = await call(session, sql["insert_guarded_jobs"], runs, count)
            return [Inserted(abs(id), id < 0) for id in from_json(ids)]
        ids = await call(session, sql["insert_one" if len(jobs) == 1 else "insert_jobs"], runs)
        return list(map(Inserted, from_json(ids)))


def _alike(items: Iterable[Any]) -> Iterator[tuple[list[object], Mapping[str, object]]]:
    """Neighbours of one class, which are encoded together, and the options of their own."""
    # An iterator may change an object that it has yielded, so each of its items is encoded at once.
    together = _ENCODED_TOGETHER if isinstance(items, list | tuple) else 1
    for cls, group in groupby(items, type):
        if issubclass(cls, Insert):
            yield from (([item.args], item.options) for item in group)
        else:
            while values := list(islice(group, together)):
                yield values, {}


def _kind_of(args: object) -> Kind:
    if isinstance(args, type):
        raise InvalidJob(f"pass an instance, such as {args.__name__}(...), not the class")
    if isinstance(args, tuple):
        raise InvalidJob("give a job its own options with trioqueue.Insert(args, ...)")
    return kind_of(type(args), InvalidJob)


def _key_of(kind: Kind, args: object) -> str | None:
    assert kind.key is not None
    if (key := kind.key(args)) is None and kind.is_topic:
        raise InvalidJob(
            f"the key is None, but topic {kind.name} is ordered by it; give it a value"
        )
    return None if key is None else check_key(key, f"the key of {kind.name}", InvalidJob)
