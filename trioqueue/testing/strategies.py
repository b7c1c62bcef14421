"""Hypothesis strategies. All that they draw is accepted by an insert."""

import collections.abc
import functools
import typing
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any

import attrs

from trioqueue.app.functions import Function
from trioqueue.model.checks import MAX_INT, check_known
from trioqueue.model.codec import Codec
from trioqueue.model.errors import CancelJob, InvalidJob, Snooze, UsageError, needs_extra
from trioqueue.model.job import Job
from trioqueue.model.job_args import JobArgs, JobKind
from trioqueue.model.kinds import fields_of, kind_of
from trioqueue.model.options import InsertOptions
from trioqueue.model.values import field_names, is_pydantic
from trioqueue.testing.dry_run import make_job

with needs_extra("testing"):
    from hypothesis import reject
    from hypothesis import strategies as st
    from hypothesis.errors import InvalidArgument

Strategy = st.SearchStrategy

_CHARACTERS = st.characters(codec="utf-8", exclude_characters="\0")
_TEXT = st.text(_CHARACTERS)
_LABELS = st.text(_CHARACTERS, min_size=1, max_size=20)
_FLOATS = st.floats(allow_nan=False, allow_infinity=False)
_JSON: Strategy[Any] = st.recursive(
    st.none() | st.booleans() | st.integers() | _FLOATS | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=5,
)

# Where Hypothesis's own choice would include values that cannot be stored.
_LEAVES: dict[object, Strategy[Any]] = {
    str: _TEXT,
    float: _FLOATS,
    Decimal: st.decimals(allow_nan=False, allow_infinity=False),
    datetime: st.datetimes(timezones=st.just(UTC)),
    timedelta: st.timedeltas(timedelta(days=-36500), timedelta(days=36500)),
    Any: _JSON,
    object: _JSON,
}

_PAST, _FUTURE = datetime(2020, 1, 1), datetime(2200, 1, 1)  # noqa: DTZ001
_URLS = st.from_regex(r"https://[a-z]{1,8}\.example(/[a-z0-9]{1,8}){0,3}", fullmatch=True)
# Classes that Hypothesis cannot build. By name, since pydantic may not be installed.
_PYDANTIC: dict[str, Strategy[Any]] = {
    "AwareDatetime": _LEAVES[datetime],
    "PastDatetime": st.datetimes(max_value=_PAST, timezones=st.just(UTC)),
    "FutureDatetime": st.datetimes(min_value=_FUTURE, timezones=st.just(UTC)),
    "PastDate": st.dates(max_value=_PAST.date()),
    "FutureDate": st.dates(min_value=_FUTURE.date()),
    **dict.fromkeys(["AnyUrl", "AnyHttpUrl", "HttpUrl"], _URLS),
}


def args[T](kind: JobKind[T], /, **fields: Strategy[Any]) -> Strategy[T]:
    """The args of a kind or a function, or instances of a topic's class.

    `fields` replace what the annotations give.
    """
    cls: Any = kind_of(kind, UsageError).cls if isinstance(kind, Function) else kind
    check_known(fields, fields_of(cls, "strategies.args"), "field", UsageError)
    codec = Codec(cls, cls.__name__)

    def can_be_stored(value: T) -> bool:
        try:
            codec.encode(value, MAX_INT)
        except InvalidJob:
            return False
        return True

    return _instances(cls, fields).filter(can_be_stored)


def options() -> Strategy[InsertOptions]:
    """Keyword arguments for `insert` and `perform` that leave the job due, and in its queue."""
    optional = {
        "priority": st.integers(-MAX_INT, MAX_INT),
        "max_attempts": st.integers(1, 100),
        "tags": st.lists(_LABELS, max_size=3),
        "metadata": st.dictionaries(_TEXT, _JSON, max_size=3),
        "key": _LABELS,
    }
    return typing.cast("Strategy[InsertOptions]", st.fixed_dictionaries({}, optional=optional))


def jobs[Args: JobArgs](kind: JobKind[Args], /, **fields: Strategy[Any]) -> Strategy[Job[Args]]:
    """Jobs at any attempt, to pass straight to a handler, a hook or a retry function."""

    @st.composite
    def draw_job(draw: st.DrawFn) -> Job[Args]:
        value, chosen = draw(values), draw(options())
        attempt = draw(st.integers(1, make_job(value, **chosen).max_attempts))
        return make_job(value, attempt=attempt, **chosen)

    values = args(kind, **fields)
    return draw_job()


def errors() -> Strategy[BaseException | None]:
    """What `work_end` may be given: `None`, a failure, a snooze or a cancellation."""
    failures = st.builds(RuntimeError, st.text()) | st.builds(TimeoutError)
    groups = st.builds(ExceptionGroup, st.just("tasks"), st.lists(failures, min_size=1, max_size=2))
    snoozes = st.builds(Snooze, st.floats(0, 86400))
    return st.one_of(st.none(), failures, groups, snoozes, st.builds(CancelJob, _TEXT))


def _instances(cls: Any, given: dict[str, Strategy[Any]]) -> Strategy[Any]:
    make: Callable[..., Any] = cls
    aliases: dict[str, str] = {}
    if is_pydantic(cls):
        hints = {name: field.rebuild_annotation() for name, field in cls.model_fields.items()}
        make = lambda **values: cls.model_validate(values, by_name=True)  # noqa: E731
    else:
        annotations = typing.get_type_hints(cls, include_extras=True)
        declared = attrs.fields_dict(cls) if attrs.has(cls) else {}
        aliases = {name: field.alias for name, field in declared.items()}
        described = declared or getattr(cls, "__dataclass_fields__", {})
        hints = {
            name: annotations.get(name) or getattr(declared.get(name), "type", None) or Any
            for name in field_names(cls) or ()
            if getattr(described.get(name), "init", True)
        }

    def build(values: dict[str, Any]) -> Any:
        try:
            return make(**{aliases.get(name, name): value for name, value in values.items()})
        except ValueError:  # a validator's
            reject()

    def strategy_for(name: str) -> Strategy[Any]:
        try:
            return given[name] if name in given else _of(hints[name])
        except InvalidArgument as error:
            raise UsageError(
                f"there is no strategy for the type of {cls.__name__}.{name}; give one, as in "
                f"strategies.args({cls.__name__}, {name}=st.just(...))"
            ) from error

    return st.fixed_dictionaries({name: strategy_for(name) for name in hints}).map(build)


def _of(hint: Any) -> Strategy[Any]:
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin is Annotated:
        # Hypothesis heeds the constraints; where it cannot be used, what breaks them is rejected.
        return _of(parts[0]) if _defeats_hypothesis(parts[0]) else _from_type(hint)
    if _is_pydantics_own(hint):
        if hint.__name__ not in _PYDANTIC:
            raise InvalidArgument(f"Hypothesis cannot build pydantic's {hint.__name__}")
        return _PYDANTIC[hint.__name__]
    if isinstance(hint, typing.TypeAliasType):
        return _aliased(hint)
    if origin in _LEAVES:
        return _LEAVES[origin]
    if origin is typing.Union:
        return st.one_of([_of(part) for part in parts])
    if origin is tuple and parts and parts[-1] is not ...:
        return st.tuples(*map(_of, parts))
    if origin in (list, tuple, set, frozenset, collections.abc.Sequence):
        items = st.lists(_of(parts[0] if parts else Any), max_size=5)
        return items if origin is collections.abc.Sequence else items.map(origin)
    if origin in (dict, frozendict, collections.abc.Mapping):
        keys, values = parts or (str, Any)
        dicts = st.dictionaries(_of(keys), _of(values), max_size=5)
        return dicts.map(frozendict) if origin is frozendict else dicts
    if isinstance(hint, type) and field_names(hint) is not None:
        return _nested(hint)
    return _from_type(hint)


def _from_type(hint: Any) -> Strategy[Any]:
    strategy = st.from_type(hint)
    strategy.validate()  # now, while the field is known
    return strategy


def _is_pydantics_own(hint: Any) -> bool:
    return isinstance(hint, type) and hint.__module__ in ("pydantic.types", "pydantic.networks")


def _defeats_hypothesis(hint: Any) -> bool:
    parts = typing.get_args(hint)
    return hint is datetime or _is_pydantics_own(hint) or any(map(_defeats_hypothesis, parts))


@functools.cache
def _nested(cls: type) -> Strategy[Any]:
    """One for each class, so that a class may hold itself."""
    return st.deferred(lambda: _instances(cls, {}))


@functools.cache
def _aliased(alias: typing.TypeAliasType) -> Strategy[Any]:
    """One for each alias, so that it may hold itself."""
    return st.deferred(lambda: _of(alias.__value__))
