"""Classes whose instances equal a built-in value, as a `StrEnum` or an `OrderedDict` does.

A hint names such a class, and hints come from the database. So nothing is ever imported for one,
and, but for enums, no constructor that is written in Python is run.
"""

import enum
import sys
from collections import Counter
from decimal import Decimal
from pathlib import PosixPath, PurePath, PurePosixPath, PureWindowsPath
from types import FunctionType
from typing import Any

_FAMILIES: list[tuple[type, ...]] = [
    (str,),
    (int, float, Decimal),
    (bytes, bytearray),
    (list, tuple, set, frozenset),
    (dict, frozendict),
    (PurePath,),
]
_TRUSTED = (Counter, PosixPath, PurePosixPath, PureWindowsPath)


def class_name(cls: type) -> str | None:
    """The name by which `convert` will find the class; `None` if it would not."""
    name = f"{cls.__module__}:{cls.__qualname__}"
    return name if _find(name) is cls else None


def _find(name: str) -> Any:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if not isinstance(found, type) or not any(issubclass(found, kin) for kin in _FAMILIES):
        return None
    if found in _TRUSTED or issubclass(found, enum.Enum) or _is_named_tuple(found):
        return found
    constructors = (found.__new__, found.__init__, type(found).__call__)
    return None if any(isinstance(each, FunctionType) for each in constructors) else found


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def convert(value: Any, name: str, declared: Any) -> Any:
    """`value` as the named class, if that is equal to it or is a collection that was `declared`."""
    cls = _find(name)
    if cls is None or not any(isinstance(value, kin) and issubclass(cls, kin) for kin in _FAMILIES):
        return value
    if _is_named_tuple(cls):
        converted = tuple.__new__(cls, value) if len(value) == len(cls._fields) else value
    else:
        converted = cls(value)
    if converted == value:
        return converted
    # A tuple may be sent for a Sequence, though JSON's list does not equal it.
    is_allowed = declared.__module__ == "collections.abc" and isinstance(converted, declared)
    return converted if is_allowed and len(converted) == len(value) else value
