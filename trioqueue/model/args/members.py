"""Which member of a union a value belongs to."""

from collections import deque
from decimal import Decimal
from typing import Any

from trioqueue.model.args.forms import Form, form_of
from trioqueue.model.values import plain_scalar

ANY = form_of(Any)
ABSENT = object()
COLLECTIONS = (list, tuple, set, frozenset, deque)
DICTS = (dict, frozendict)


def member_of(union: Form, value: Any) -> Form:
    """By the value's own class if possible, else by one that it can stand for; else `ANY`."""
    for exactly in (True, False):
        for member in union.parts:
            if is_instance(member, value, exactly=exactly):
                return member
    # What is inside may be of a class that its annotation only stands for, as pydantic's do.
    return next((member for member in union.parts if type(value) is member.value_class), ANY)


def is_instance(form: Form, value: Any, *, exactly: bool) -> bool:
    """As `isinstance`, but it also tells `list[A]` from `list[B]`."""
    if form.kind == "any":
        return True
    if form.kind == "union":
        return any(is_instance(member, value, exactly=exactly) for member in form.parts)
    if form.kind == "choice" and form.cls is object:
        return isinstance(value, str | int | None) and value in form.choices
    if type(value) is not form.value_class and (exactly or not _can_stand_for(form, value)):
        return False
    inner: list[tuple[Form, Any]] = []
    if form.kind == "dict":
        inner = [pair for item in value.items() for pair in zip(form.parts, item, strict=True)]
    elif form.kind in ("list", "tuple"):
        if form.kind == "tuple" and len(value) != len(form.parts):
            return False
        inner = list(zip(item_forms(form, len(value)), value, strict=True))
    elif form.kind == "record" and isinstance(value, dict):
        required = {name for name, field in form.fields.items() if field.required}
        if not required <= value.keys() <= form.fields.keys():
            return False
        inner = [(form.fields[name].form, item) for name, item in value.items()]
    elif form.arguments:
        inner = [(field.form, get_field(value, name)) for name, field in form.fields.items()]
    return all(is_instance(part, item, exactly=exactly) for part, item in inner)


def _can_stand_for(form: Form, value: Any) -> bool:
    if form.kind == "dict" or form.value_class is dict:
        return isinstance(value, DICTS)
    if form.cls in (set, frozenset):
        return isinstance(value, set | frozenset)
    if form.kind in ("list", "tuple"):
        return isinstance(value, COLLECTIONS) and isinstance(value, form.declared)
    plain = plain_scalar(value)
    is_whole_number = type(plain) is int and form.cls in (float, Decimal)
    return is_whole_number or type(plain) is form.cls or isinstance(value, form.cls)


def get_field(record: Any, name: str) -> Any:
    if isinstance(record, dict):
        return record.get(name, ABSENT)
    if hasattr(type(record), "__pydantic_fields_set__"):  # a deprecated field warns when read
        return vars(record).get(name, ABSENT)
    return getattr(record, name, ABSENT)


def item_forms(form: Form, size: int) -> list[Form]:
    if form.kind == "tuple" and len(form.parts) == size:
        return list(form.parts)
    return [form.parts[0] if form.kind == "list" else ANY] * size
