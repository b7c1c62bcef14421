"""Walks a value to name the field that cannot be stored. The slow path behind `codec`."""

import dataclasses
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any

import attrs
import msgspec

from trioqueue.model.checks import is_storable

MAX_DEPTH = 100

_MISSING = object()


def is_pydantic(cls: type) -> bool:
    return hasattr(cls, "model_validate_json")


def field_names(cls: type) -> list[str] | None:
    """The fields of an attrs class, dataclass or model; `None` for any other class."""
    if attrs.has(cls):
        return [field.name for field in attrs.fields(cls)]
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    if issubclass(cls, msgspec.Struct):
        return list(cls.__struct_fields__)
    if is_pydantic(cls):
        return list(cls.model_fields)  # type: ignore[attr-defined]
    return None


def plain_scalar(value: Any) -> Any:
    """The built-in value that a subclass or a stand-in means; anything else is returned as is."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, int):
        return value if isinstance(value, bool) else int.__int__(value)
    if isinstance(value, PurePath) or _is_lazy_text(value):
        return str(value)
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        return value.item() if value.dtype.kind in "biuf" and value.itemsize <= 8 else value
    for base, convert in _BASES:
        if isinstance(value, base) and type(value) is not base:
            return convert(value)
    return value


_BASES: list[tuple[type, Callable[[Any], Any]]] = [
    (bytes, bytes),
    (Decimal, Decimal),
    (datetime, lambda at: datetime.combine(datetime.date(at), datetime.timetz(at))),
    (date, lambda day: day if isinstance(day, datetime) else date.fromordinal(day.toordinal())),
    (time, lambda at: datetime.combine(date.min, at).timetz()),
    (timedelta, lambda length: timedelta.__add__(timedelta(), length)),
]


def _is_lazy_text(value: Any) -> bool:
    lazy = sys.modules.get("django.utils.functional")
    return lazy is not None and isinstance(value, lazy.Promise)


def _children(value: Any) -> Iterator[tuple[str, Any]] | None:
    if isinstance(value, Mapping):
        return ((f"[{key!r:.60}]", child) for key, child in value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return ((f"[{index}]", child) for index, child in enumerate(value))
    if (names := field_names(type(value))) is not None:
        names += getattr(value, "__pydantic_extra__", None) or ()
        return ((f".{name}", getattr(value, name, _MISSING)) for name in names)
    return None


def leaves(value: Any, path: str, depth: int = 1) -> Iterator[tuple[str, Any]]:
    """Each scalar and mapping key with its path. Raises `ValueError` if nested too deeply."""
    if isinstance(value, str | int | float | None) or (children := _children(value)) is None:
        yield path, value
        return
    if depth > MAX_DEPTH:
        raise ValueError(
            f"{path:.80}... is nested more than {MAX_DEPTH} levels deep, or holds itself; "
            "flatten it"
        )
    if isinstance(value, Mapping):
        yield from ((f"a key of {path}", key) for key in value)
    for label, child in children:
        yield from leaves(child, path + label, depth + 1)


def scalar_fault(value: Any) -> str | None:
    """Why a scalar that JSON can spell must still not be stored."""
    if _is_lazy_text(value) or type(value).__module__ == "numpy":
        value = plain_scalar(value)
    if isinstance(value, str) and not is_storable(value):
        return "holds NUL or a lone surrogate, which PostgreSQL cannot store; send it as bytes"
    if isinstance(value, float) and not math.isfinite(value):
        return "is NaN or infinite, which JSON cannot hold; send None or a string"
    if isinstance(value, Decimal) and value.is_nan():
        return "is NaN; send None or a string"
    if isinstance(value, datetime) and value.utcoffset() is None:
        return "is a naive datetime, which means another instant on each machine; give it a tzinfo"
    return None


def _private(value: Any) -> object:
    """A model's private attributes, but for those that each instance makes anew, as a lock."""
    held = getattr(value, "__pydantic_private__", None) or {}
    declared = getattr(value, "__private_attributes__", {})
    return {name: held[name] for name in held if declared[name].default_factory is None}


def _instant(at: datetime) -> tuple[bool, timedelta]:
    """Whether it is aware, and its distance from a fixed time. `astimezone` may overflow."""
    offset = at.utcoffset()
    wall = datetime.combine(at.date(), at.time()) - datetime.min  # noqa: DTZ901
    return offset is not None, wall - (offset or timedelta())


def _changed(path: str) -> str:
    return (
        f"{path} would arrive with another value; it must not be private, secret or excluded "
        "from JSON, nor changed each time that the class is built"
    )


def difference(sent: Any, received: Any, path: str) -> str | None:
    """Where, and how, `received` is not what was `sent`."""
    if type(sent) is type(received) and type(sent) in (str, int, float) and sent == received:
        return None
    if isinstance(sent, datetime) and isinstance(received, datetime):
        # In a repeated hour, `==` is false between zones even for the same instant.
        return None if _instant(sent) == _instant(received) else _changed(path)
    ours, theirs = _children(sent), _children(received)
    both_mappings = isinstance(sent, Mapping) and isinstance(received, Mapping)
    same_shape = both_mappings or type(sent) is type(received)
    if not same_shape and type(received) in (list, tuple):
        same_shape = isinstance(sent, type(received))
    if ours is not None and theirs is not None and same_shape and not isinstance(sent, Set):
        if both_mappings and sent.keys() != received.keys():
            return f"the keys of {path} would arrive changed; use str keys, or annotate their type"
        if _private(sent) != _private(received):
            return f"{path} has private attributes, which are not stored; make them fields"
        if both_mappings:  # equal keys may be spelt differently, as an enum's member and its value
            found = (difference(sent[key], received[key], f"{path}[{key!r:.60}]") for key in sent)
            return next(filter(None, found), None)
        others = dict(theirs)
        faults = (
            difference(child, others.get(label, _MISSING), path + label) for label, child in ours
        )
        return next(filter(None, faults), None)
    if sent == received:
        return None
    if type(sent) is type(received):
        return _changed(path)
    return (
        f"{path} is of type {type(sent).__name__}, but would arrive as "
        f"{type(received).__name__}; pass what its annotation says, or annotate it as what it is"
    )
