"""Hints: what a value's JSON leaves out, stored beside it so that it arrives as it was sent.

This is a stored format: keys may be added, but none may change its meaning. A hint is a JSON
object about one value. It names fields, classes and zones, and holds nothing of the JSON itself.

| Key       | Meaning |
|-----------|---------|
| `member`  | Which member of a union it is: its class's name, or such as `list[Card]`. |
| `fields`  | The hint of each field of a class, by the field's name in Python. |
| `items`   | The hints of the items of a list, tuple or set, or of a dict's values. |
| `keys`    | The hints of a dict's keys. |
| `extras`  | The hint of a pydantic model's extra fields, as a dict. |
| `unset`   | The fields of a pydantic model that are not in its `model_fields_set`. |
| `zone`    | The key of a time's `ZoneInfo`. |
| `offset`  | Its zone is a `datetime.timezone`: the name that this was given, or "". |
| `fold`    | 1 if that is the time's `fold`. |
| `class`   | `module:name` of its class, where that is not the annotated one. |
| `factory` | It is a `defaultdict`, of the built-in type with this name. |

`items` and `keys` are `{"*": hint}` if all are alike, or else such as `{"size": 3, "0": hint}`.
Places count from 0: in a dict by the order of the sorted keys, and in a set by that of the items'
sorted JSON. Whatever does not apply to the value that was read is ignored.
"""

import copy
import functools
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, time, timezone
from typing import Any, get_args
from zoneinfo import ZoneInfo

import msgspec

from trioqueue.model.forms import Form, form_of
from trioqueue.model.jsonio import from_json, to_json
from trioqueue.model.positions import Hint, item_hints, key_text, pack, ranks
from trioqueue.model.stand_ins import class_name, convert
from trioqueue.model.unions import read
from trioqueue.model.values import is_pydantic, plain_scalar

_ANY = form_of(Any)
_JSON_TYPES = frozenset({str, int, float, bool, type(None), list, dict})
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_FACTORIES = {cls.__name__: cls for cls in (list, dict, set, tuple, int, float, str, bool)}
_ABSENT = object()


def may_need_hints(form: Form) -> bool:
    def is_settled(each: Form) -> bool:
        if each.kind == "record":
            return not each.in_model and not issubclass(each.cls, dict | tuple)
        if each.kind == "union":
            return not each.rivals
        return each.cls in (bool, type(None)) or (each.kind == "choice" and each.cls is not object)

    return not all(map(is_settled, (form, *form.descendants)))


def describe(form: Form, value: Any) -> Hint:
    """The hint for a value; empty if its JSON says it all."""
    if form.kind == "union":
        member = _member(form, value)
        hint = describe(member, value)
        return {"member": form.labels[member], **hint} if member in form.rivals else hint
    cls = type(value)
    if isinstance(value, datetime | time):
        return _describe_time(value, in_model=form.in_model)
    if form.kind == "scalar" and cls is form.cls:
        return {}
    hint = {}
    if form.kind == "record":
        if not isinstance(value, _class_read(form)):
            return {}
        hint = _describe_record(form, value)
    elif isinstance(value, dict):
        hint = _describe_dict(form, value)
    elif isinstance(value, _COLLECTIONS):
        items = list(value)
        hints = list(map(describe, _item_forms(form, len(items)), items))
        hint = {"items": pack(hints, _order(value, items) if any(hints) else None)}
    is_as_read = cls in _JSON_TYPES if form.cls is object else cls is _class_read(form)
    if isinstance(value, defaultdict):
        factories = (name for name, each in _FACTORIES.items() if each is value.default_factory)
        hint["factory"] = next(factories, None)
    elif (not is_as_read and value is not None and form.kind != "choice") or (
        not is_as_read and form.cls is object
    ):
        hint["class"] = class_name(cls)
    return {key: part for key, part in hint.items() if part}


def _class_read(form: Form) -> Any:
    return dict if form.kind == "record" and issubclass(form.cls, dict) else form.cls


def _describe_time(value: datetime | time, *, in_model: bool) -> Hint:
    hint: Hint = {"fold": 1} if value.fold else {}
    zone = value.tzinfo
    if isinstance(zone, timezone):
        is_named = zone.tzname(None) != timezone(zone.utcoffset(None)).tzname(None)
        # pydantic reads an offset as a class of its own.
        if is_named or in_model:
            hint["offset"] = zone.tzname(None) if is_named else ""
    elif isinstance(key := getattr(zone, "key", None) or getattr(zone, "zone", None), str):
        hint["zone"] = key  # pytz calls it `zone`
    return hint


def _describe_dict(form: Form, value: dict[Any, Any]) -> Hint:
    key_form, item_form = form.parts if form.kind == "dict" else (_ANY, _ANY)
    keys = [describe(key_form, key) for key in value]
    items = [describe(item_form, item) for item in value.values()]
    if not (any(keys) or any(items)):
        return {}
    order = ranks(map(key_text, value))
    return {"keys": pack(keys, order), "items": pack(items, order)}


def _describe_record(form: Form, value: Any) -> Hint:
    fields = {
        name: hint
        for name, field in form.fields.items()
        if (hint := describe(field.form, _get(value, name)))
    }
    if not is_pydantic(form.cls):
        return {"fields": fields}
    extras = _describe_dict(_ANY, value.__pydantic_extra__) if value.__pydantic_extra__ else {}
    return {
        "fields": fields,
        "unset": sorted(form.fields.keys() - value.__pydantic_fields_set__),
        "extras": {key: part for key, part in extras.items() if part},
    }


def _get(record: Any, name: str) -> Any:
    if isinstance(record, dict):
        return record.get(name, _ABSENT)
    if hasattr(type(record), "__pydantic_fields_set__"):  # a deprecated field warns when read
        return vars(record).get(name, _ABSENT)
    return getattr(record, name, _ABSENT)


def _item_forms(form: Form, size: int) -> list[Form]:
    if form.kind == "tuple" and len(form.parts) == size:
        return list(form.parts)
    return [form.parts[0] if form.kind == "list" else _ANY] * size


def _order(collection: Any, items: list[Any]) -> list[int] | None:
    if not isinstance(collection, set | frozenset):
        return None
    try:
        return ranks(map(to_json, items))
    except TypeError:  # only pydantic can write them
        return ranks(map(str, items))


def _member(union: Form, value: Any) -> Form:
    """The member that a value belongs to: by its own class if possible, else by a base."""
    for test in (_is_exactly, _is_instance, _is_alike):
        for member in union.parts:
            if test(member, value):
                return member
    return _ANY


def _is_exactly(form: Form, value: Any) -> bool:
    is_same_class = form.cls is object or type(value) is _class_read(form)
    return is_same_class and form.kind != "any" and _is_instance(form, value)


def _is_alike(form: Form, value: Any) -> bool:
    if isinstance(value, set | frozenset):
        return form.cls in (set, frozenset)
    plain = plain_scalar(value)
    return type(plain) is form.cls or (type(plain) is int and form.cls is float)


def _is_instance(form: Form, value: Any) -> bool:
    if form.kind == "any":
        return True
    if form.kind == "union":
        return _member(form, value) is not _ANY
    if form.kind == "choice" and form.cls is object:
        return isinstance(value, str | int | None) and value in form.choices
    if form.kind == "record" and issubclass(form.cls, dict):
        required = {name for name, field in form.fields.items() if field.required}
        if not (isinstance(value, dict) and required <= value.keys() <= form.fields.keys()):
            return False
        return all(_holds(form.fields[name].form, item) for name, item in value.items())
    # pydantic's marker classes, such as AwareDatetime, have no instances.
    if not isinstance(value, form.declared):
        return False
    if form.kind == "record":
        # Only the fields tell Box[A] from Box[B].
        fields = form.fields.values() if get_args(form.annotation) else ()
        return all(_holds(field.form, _get(value, field.name)) for field in fields)
    if form.kind == "dict":
        keys, items = form.parts
        return all(_holds(keys, key) and _holds(items, item) for key, item in value.items())
    if form.kind in ("list", "tuple"):
        if not isinstance(value, _COLLECTIONS):
            return False
        is_whole = form.kind == "list" or len(value) == len(form.parts)
        return is_whole and all(map(_holds, _item_forms(form, len(value)), value))
    return True


def _holds(form: Form, value: Any) -> bool:
    return _is_instance(form, value) or _is_alike(form, value)


@functools.lru_cache(maxsize=256)
def parse_hints(text: str | None) -> Hint:
    """Never raises: a job must not fail for its hints. The result is shared, so read it only."""
    try:
        hint = from_json(text or "{}")
        _check(hint)
    except (ValueError, AttributeError, RecursionError):
        return {}
    return dict(hint)


def _check(hint: Any) -> None:
    for part in ("fields", "items", "keys"):
        for name, inner in hint.get(part, {}).items():
            if part == "fields" or name != "size":
                _check(inner)


def restore(form: Form, value: Any, hint: Hint, data: Any, *, is_shared: bool = True) -> Any:
    """`value` with its hint applied. `data` is its plain JSON, where unions may need that.

    A value that `is_shared`, as a default may be, is copied before it is changed.
    """
    if not hint:
        return value
    # What fails here is a hint that no longer applies.
    if form.kind == "union":
        with suppress(Exception):
            value = _as_member(form, value, hint, data)
        form = _member(form, value)
    with suppress(Exception):
        if isinstance(value, datetime | time):
            value = _restore_time(value, hint)
        elif form.kind == "record":
            value = _restore_record(form, value, hint, data, is_shared=is_shared)
        elif isinstance(value, dict):
            value = _restore_dict(form, value, hint, data)
        elif type(value) in _COLLECTIONS and "items" in hint:
            value = _restore_items(form, value, hint, data)
        if "factory" in hint and isinstance(value, dict):
            value = defaultdict(_FACTORIES[hint["factory"]], value)
        elif "class" in hint and (form.kind != "choice" or form.cls is object):
            value = convert(value, hint["class"], form.declared)
    return value


def _as_member(union: Form, value: Any, hint: Hint, data: Any) -> Any:
    """pydantic chooses a member for itself, so another choice is read again from the JSON."""
    if union.in_model and data is not None:
        for member, label in union.labels.items():
            if label == hint.get("member") and not _is_exactly(member, value):
                return read(member, data, hint)
    return value


def _restore_time(value: Any, hint: Hint) -> Any:
    offset, fold = value.utcoffset(), hint.get("fold", 0)
    if "zone" not in hint:
        if "offset" in hint and offset is not None:
            zone = timezone(offset, hint["offset"]) if hint["offset"] else timezone(offset)
            value = value.replace(tzinfo=zone)
        return value.replace(fold=fold)
    # The instant must not move, though this machine may have other rules for the zone.
    named = ZoneInfo(hint["zone"])
    candidates = (value.replace(tzinfo=named, fold=each) for each in (fold, 1 - fold))
    return next((each for each in candidates if each.utcoffset() == offset), value)


def _restore_items(form: Form, value: Any, hint: Hint, data: Any) -> Any:
    items = list(value)
    hints = item_hints(hint, "items", len(items), _order(value, items))
    is_aligned = type(data) is list and len(data) == len(items)
    plain = data if is_aligned and not isinstance(value, set | frozenset) else [None] * len(items)
    return type(value)(map(restore, _item_forms(form, len(items)), items, hints, plain))


def _restore_dict(form: Form, value: dict[Any, Any], hint: Hint, data: Any) -> Any:
    if "keys" not in hint and "items" not in hint:
        return value
    key_form, item_form = form.parts if form.kind == "dict" else (_ANY, _ANY)
    texts = list(map(key_text, value))
    order, plain = ranks(texts), data if type(data) is dict else {}
    keys, items = (item_hints(hint, part, len(value), order) for part in ("keys", "items"))
    restored = copy.copy(value)
    restored.clear()
    for text, (key, item), key_hint, inner in zip(texts, value.items(), keys, items, strict=True):
        item = restore(item_form, item, inner, plain.get(text))
        restored[restore(key_form, key, key_hint, text)] = item
    return restored


def _restore_record(form: Form, value: Any, hint: Hint, data: Any, *, is_shared: bool) -> Any:
    changes = {
        name: restore(form.fields[name].form, old, inner, _field_data(form, name, data))
        for name, inner in hint.get("fields", {}).items()
        if name in form.fields and (old := _get(value, name)) is not _ABSENT
    }
    if isinstance(value, dict):
        return value | changes
    if isinstance(value, tuple):
        return value._replace(**changes)  # type: ignore[attr-defined]
    value = copy.copy(value) if is_shared else value
    if is_pydantic(form.cls):
        vars(value).update(changes)
        value.__pydantic_fields_set__.difference_update(form.fields.keys() & hint.get("unset", ()))
        if "extras" in hint and (extras := value.__pydantic_extra__):
            restored = _restore_dict(_ANY, extras, hint["extras"], None)
            object.__setattr__(value, "__pydantic_extra__", restored)
        return value
    is_struct = isinstance(value, msgspec.Struct)
    for name, new in changes.items():
        (msgspec.structs.force_setattr if is_struct else object.__setattr__)(value, name, new)
    return value


def _field_data(form: Form, name: str, data: Any) -> Any:
    if form.layout == "root":
        return data
    field = form.fields[name]
    if form.layout == "array" and type(data) is list:
        return dict(zip(form.stored_fields, data, strict=False)).get(field)
    return data.get(field.keys[0]) if isinstance(data, Mapping) else None
