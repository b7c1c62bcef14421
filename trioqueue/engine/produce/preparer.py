"""Checks and encodes new jobs, without the database."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import accumulate, groupby, islice, pairwise
from typing import Any

import attrs
from msgspec import Struct
from msgspec.structs import replace

from trioqueue.engine.registry import Registry
from trioqueue.model.errors import InvalidJob
from trioqueue.model.kinds import KIND_ATTRIBUTE, Kind, kind_of, refuse_a_kind
from trioqueue.model.options import Insert, Options, check_key, check_options, merge_each
from trioqueue.plugins.stack import Stack
from trioqueue.store.inserts import InsertGroup, add_each, add_jobs

_INSERT_POINTS = ("insert_many", "insert_begin", "insert_end")
_ENCODED_TOGETHER = 250

# Neighbours of one class, and the options of each, if they have their own.
_Neighbours = tuple[list[object], list[Mapping[str, object]] | None]


@attrs.frozen(eq=False)
class Producer:
    """A kind, with all that its inserts resolve once."""

    kind: Kind
    options: Options
    plugins: Stack
    has_plugins: bool


class Source(Struct):
    """Neighbouring jobs of one kind, as the caller gave them."""

    producer: Producer
    values: list[object]


class Prepared(Struct):
    """One insert's jobs, ready to be stored."""

    topic: str | None
    groups: list[InsertGroup]
    sources: list[Source]
    has_plugins: bool = False
    # Whether any job is unique, or has dependencies.
    unique_or_dependent: bool = False


class Preparer:
    """Merges each job's options with its kind's and the app's, and encodes its args."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._max_bytes = registry.settings.max_payload_bytes
        self._producers: dict[Kind, Producer] = {}

    def prepare(
        self, items: Iterable[object], options: Mapping[str, object], topic: Kind | None = None
    ) -> Prepared:
        """With a `topic`, the items are its messages."""
        overrides = check_options(options) if options else None
        prepared = Prepared(topic.name if topic else None, [], [])
        shared: dict[type, tuple[Producer, Options]] = {}
        neighbours = _neighbours(items)
        try:
            for values, own_options in neighbours:
                if (known := shared.get(type(values[0]))) is None:
                    kind = topic or _kind_of(values[0])
                    producer = self._producers.get(kind) or self._resolve(kind)
                    merged = (
                        replace(producer.options, **overrides) if overrides else producer.options
                    )
                    known = shared[type(values[0])] = producer, merged
                producer, merged = known
                if len(values) > 1 and self._add_together(
                    prepared, values, producer, merged, own_options
                ):
                    continue
                # One by one, so that `prepared` ends just before a job that is refused.
                for index, value in enumerate(values):
                    own = own_options and check_options(own_options[index])
                    self._add(
                        prepared, [value], producer, replace(merged, **own) if own else merged
                    )
        except InvalidJob as error:
            error.index = sum(len(group.args) for group in prepared.groups)
            if error.index:
                error.args = (f"at index {error.index}: {error}",)
            raise
        return prepared

    def _add_together(
        self,
        prepared: Prepared,
        values: list[object],
        producer: Producer,
        shared: Options,
        own_options: list[Mapping[str, object]] | None,
    ) -> bool:
        """False if none was added, because they must be checked one by one."""
        options = shared if own_options is None else merge_each(shared, own_options)
        if options is not None:
            with suppress(InvalidJob):
                self._add(prepared, values, producer, options)
                return True
        return False

    def _add(
        self,
        prepared: Prepared,
        values: list[object],
        producer: Producer,
        options: Options | list[Options],
    ) -> None:
        """All of them, or none. `options` are those that they share, or those of each."""
        kind = producer.kind
        encoded, hints = kind.codec.encode_all(values, self._max_bytes)
        each = options if isinstance(options, list) else [options] * len(values)
        keys = [job.key for job in each]
        if kind.key is not None:
            keys = [key or _key_of(kind, value) for key, value in zip(keys, values, strict=True)]
        unique_keys: list[str | None] = [None] * len(values)
        if kind.unique_key is not None:
            unique_keys = list(map(kind.unique_key, values))

        if isinstance(options, Options) and hints.count(hints[0]) == len(hints):
            add_jobs(prepared.groups, _as_stored(options, hints[0]), encoded, keys, unique_keys)
        else:
            if any(keys) or any(hints):
                each = list(map(_as_stored, each, hints, strict=True))
            add_each(prepared.groups, each, encoded, keys, unique_keys)
        prepared.sources.append(Source(producer, values))
        prepared.has_plugins |= producer.has_plugins
        prepared.unique_or_dependent |= bool(kind.unique_key or each[0].after)

    def _resolve(self, kind: Kind) -> Producer:
        given = {"max_attempts": self._registry.settings.max_attempts, **kind.options}
        options = Options(kind=kind.name, args_version=kind.version, **given)
        plugins = self._registry.plugins_for(kind)
        producer = Producer(kind, options, plugins, plugins.uses(*_INSERT_POINTS))
        self._producers[kind] = producer
        return producer


def _as_stored(options: Options, hints: str | None) -> Options:
    """Keys travel beside the options, so that jobs with different keys can share them."""
    return replace(options, key=None, args_hints=hints) if hints or options.key else options


def _neighbours(items: Iterable[object]) -> Iterable[_Neighbours]:
    if type(items) is list and len(items) == 1 and not isinstance(items[0], Insert):
        return [(items.copy(), None)]
    if not isinstance(items, Iterable) or hasattr(type(items), KIND_ATTRIBUTE):
        raise InvalidJob(f"pass a list of jobs, not a {type(items).__name__}")
    # An iterator may change an object that it has yielded, so each of its items is encoded at once.
    return _by_class(items, _ENCODED_TOGETHER if isinstance(items, list | tuple) else 1)


def _by_class(items: Iterable[Any], most: int) -> Iterator[_Neighbours]:
    for cls, group in groupby(items, type):
        if issubclass(cls, Insert):
            while inserts := list(islice(group, most)):
                yield from _by_class_of_args(inserts)
        else:
            while values := list(islice(group, most)):
                yield values, None


def _by_class_of_args(inserts: list[Insert]) -> Iterable[_Neighbours]:
    values: list[object] = [item.args for item in inserts]
    own: list[Mapping[str, object]] = [item.options for item in inserts]
    if len(values) == 1:
        return [(values, own)]
    ends = accumulate(len(list(alike)) for _, alike in groupby(values, type))
    return [(values[start:end], own[start:end]) for start, end in pairwise([0, *ends])]


def _kind_of(args: object) -> Kind:
    refuse_a_kind(args, InvalidJob)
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
