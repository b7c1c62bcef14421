"""Which checks a value may skip. The full check reads it back and compares it field by field."""

import dataclasses
import enum
import inspect
from collections.abc import Collection
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import attrs
import msgspec.inspect

from trioqueue.model.args.forms import Form
from trioqueue.model.values import field_names, is_pydantic

_SURVIVORS = frozenset({str, int, bool, type(None), float, Decimal, UUID, date, datetime})
_HOOKS = ("__post_init__", "__attrs_pre_init__", "__attrs_post_init__", "__pydantic_fields__")


def survives_json(form: Form) -> bool:
    """Whether every exact value is sure to be read back as it was."""
    forms = (form, *form.descendants)
    return all(_survives(each) and each not in each.descendants for each in forms)


def _survives(form: Form) -> bool:
    cls = form.cls
    if form.in_model or form.constraints:
        return False
    if form.kind == "scalar":
        return cls in _SURVIVORS
    if form.kind == "choice":
        is_open = cls is not object and _makes_members(cls)
        return not is_open and set(map(type, form.choices)) in ({str}, {int})
    if form.kind == "dict":
        return form.parts[0].cls is str
    if form.kind == "list" and cls in (set, frozenset):  # its items must also hash alike
        return not any(each.kind == "record" for each in form.descendants)
    if form.kind != "record":
        return form.kind in ("list", "tuple", "union")
    if any(hasattr(cls, hook) for hook in _HOOKS):
        return False
    if any(name[0] == "_" or _has_setter(cls, name) for name in form.fields):
        return False
    if attrs.has(cls):
        return not any(field.validator or field.converter for field in attrs.fields(cls))
    return hasattr(cls, "__dataclass_fields__")


def _makes_members(cls: Any) -> bool:
    """Whether an enum may have members that it does not list, as a Flag does."""
    return inspect.getattr_static(cls, "_missing_") is not vars(enum.Enum)["_missing_"]


def _has_setter(cls: type, name: str) -> bool:
    attribute = inspect.getattr_static(cls, name, None)
    return inspect.isdatadescriptor(attribute) and not inspect.ismemberdescriptor(attribute)


def equality_checks_exact(form: Form) -> bool:
    """Whether an exact value that is read back equal would also pass the full check."""
    return all(map(_equality_checks, (form, *form.descendants)))


def _equality_checks(form: Form) -> bool:
    cls = form.cls
    if form.kind == "scalar":  # the full check looks inside these, and the exact test does not
        is_opaque = not issubclass(cls, Collection | datetime | float | Decimal)
        return is_opaque or cls in _SURVIVORS or cls in (bytes, bytearray)
    if form.layout == "root" and form in form.descendants:  # it is nested deeper than its JSON
        return False
    return form.kind != "record" or _compares_every_field(cls)


def _compares_every_field(cls: Any) -> bool:
    """Whether `==` is the one that the class's library gave it, and leaves nothing out."""
    owner = next(base for base in cls.__mro__ if "__eq__" in vars(base))
    code = getattr(owner.__eq__, "__code__", None)
    if code is None:  # written in C, as a Struct's or a tuple's is
        return True
    if is_pydantic(cls):
        return owner.__module__ in ("pydantic.main", "pydantic.root_model")
    if field_names(owner) != field_names(cls):
        return False
    if attrs.has(cls):
        is_generated = code.co_filename.startswith("<attrs generated")
        return is_generated and all(field.eq and not field.eq_key for field in attrs.fields(owner))
    is_generated = code.co_qualname.startswith("__create_fn__")
    return is_generated and all(field.compare for field in dataclasses.fields(owner))


def equality_checks_all(annotation: Any) -> bool:
    """Whether any value that is read back equal is accepted. A class's own `__eq__` is believed."""
    return _equality_is_enough(msgspec.inspect.type_info(annotation), set())


def _equality_is_enough(info: object, seen: set[int]) -> bool:
    """False where `==` would let a fault through: naive times, or fields that it skips."""
    if isinstance(info, tuple):
        return all(_equality_is_enough(part, seen) for part in info)
    if not isinstance(info, msgspec.inspect.Type | msgspec.inspect.Field) or id(info) in seen:
        return True
    seen.add(id(info))
    if isinstance(info, msgspec.inspect.DateTimeType | msgspec.inspect.CustomType):
        return False
    if isinstance(info, msgspec.inspect.DataclassType):
        cls = getattr(info.cls, "__origin__", info.cls)
        if attrs.has(cls):
            compared = all(field.eq and not field.eq_key for field in attrs.fields(cls))
        else:
            compared = all(field.compare for field in dataclasses.fields(cls))
        if not compared:
            return False
    return all(_equality_is_enough(part, seen) for part in msgspec.structs.astuple(info))
