"""Checks and encodes new jobs, without the database."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, islice
from typing import Any

import attrs
from msgspec import Struct
from msgspec.structs import replace

from trioqueue.engine.host import JobHost
from trioqueue.model.errors import InvalidJob
from trioqueue.model.kinds import Kind, kind_of
from trioqueue.model.options import Insert, Options, check_key, check_options
from trioqueue.plugins.stack import Stack
from trioqueue.store.runs import Run, add_jobs

_INSERT_POINTS = ("insert_many", "insert_begin", "insert_end")
_ENCODED_TOGETHER = 250

# Neighbours of one class, and the options of their own.
_Group = tuple[list[object], Mapping[str, object] | None]


@attrs.frozen(eq=False)
class Producer:
    """A kind, with all that its inserts resolve once."""

    kind: Kind
    options: Options
    plugins: Stack
    has_plugins: bool


class Prepared(Struct):
    topic: str | None
    runs: list[Run]
    # The same jobs, as the caller gave them.
    sources: list[tuple[Producer, list[object]]]
    has_plugins: bool = False
    # Whether any job is unique, or has dependencies.
    guarded: bool = False


class Preparer:
    def __init__(self, host: JobHost) -> None:
        self._host = host
        self._max_bytes = host.settings.max_payload_bytes
        self._producers: dict[Kind, Producer] = {}

    def prepare(
        self, items: Iterable[object], options: Mapping[str, object], topic: Kind | None = None
    ) -> Prepared:
        """With a `topic`, the items are its messages."""
        overrides = check_options(options) if options else None
        prepared = Prepared(topic.name if topic else None, [], [])
        shared: dict[type, tuple[Producer, Options]] = {}
        groups = _groups(items)
        try:
            for values, own_options in groups:
                if (known := shared.get(type(values[0]))) is None:
                    kind = topic or _kind_of(values[0])
                    producer = self._producers.get(kind) or self._resolve(kind)
                    merged = (
                        replace(producer.options, **overrides) if overrides else producer.options
                    )
                    known = shared[type(values[0])] = producer, merged
                producer, merged = known
                if own_options:
                    merged = replace(merged, **check_options(own_options))
                self._add(prepared, values, producer, merged)
        except InvalidJob as error:
            error.index = sum(len(run.args) for run in prepared.runs)
            if error.index:
                error.args = (f"at index {error.index}: {error}",)
            raise
        return prepared

    def _add(
        self, prepared: Prepared, values: list[object], producer: Producer, options: Options
    ) -> None:
        kind = producer.kind
        keys: list[str | None] = [options.key] * len(values)
        unique_keys: list[str | None] = [None] * len(values)
        try:
            encoded = kind.codec.encode_all(values, self._max_bytes)
            if kind.key is not None and options.key is None:
                keys = [_key_of(kind, value) for value in values]
            if kind.unique_key is not None:
                unique_keys = list(map(kind.unique_key, values))
        except InvalidJob:
            if len(values) == 1:
                raise
        else:
            shared = options if options.key is None else replace(options, key=None)
            add_jobs(prepared.runs, shared, encoded, keys, unique_keys)
            prepared.sources.append((producer, values))
            prepared.has_plugins |= producer.has_plugins
            prepared.guarded |= bool(kind.unique_key or options.after)
            return
        # One by one, so that `prepared` ends just before the job that is refused.
        for value in values:
            self._add(prepared, [value], producer, options)

    def _resolve(self, kind: Kind) -> Producer:
        options = {"max_attempts": self._host.settings.max_attempts, **kind.options}
        plugins = self._host.plugins_for(kind)
        producer = self._producers[kind] = Producer(
            kind, Options(kind=kind.name, **options), plugins, plugins.uses(*_INSERT_POINTS)
        )
        return producer


def _groups(items: Iterable[object]) -> Iterable[_Group]:
    if type(items) is list and len(items) == 1 and not isinstance(items[0], Insert):
        return [(items.copy(), None)]
    if not isinstance(items, Iterable) or hasattr(type(items), "__trioqueue_kind__"):
        raise InvalidJob(f"pass a list of jobs, not a {type(items).__name__}")
    # An iterator may change an object that it has yielded, so each of its items is encoded at once.
    return _neighbours(items, _ENCODED_TOGETHER if isinstance(items, list | tuple) else 1)


def _neighbours(items: Iterable[Any], most: int) -> Iterator[_Group]:
    for cls, group in groupby(items, type):
        if issubclass(cls, Insert):
            yield from (([item.args], item.options) for item in group)
        else:
            while values := list(islice(group, most)):
                yield values, None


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
