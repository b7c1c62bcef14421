"""Hints: what a value's JSON leaves out, stored beside it so that it arrives as it was sent.

This is a stored format: keys may be added, but none may change its meaning. A hint is a JSON
object about one value. It names fields, classes and zones, and holds nothing of the JSON itself.

| Key       | Meaning |
|-----------|---------|
| `member`  | Which member of a union it is: its class's name, or such as `list[Card]`. |
| `fields`  | The hint of each field of a class, by the field's name in Python. |
| `items`   | The hints of the items of a list, tuple or set, or of a dict's values. |
| `keys`    | The hints of a dict's keys. |
| `order`   | The places of an `OrderedDict`'s keys, if the JSON has them in another order. |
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
import enum
import functools
from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, time, timezone
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from trioqueue.model.args.exactness import is_builtin
from trioqueue.model.args.forms import Form
from trioqueue.model.args.jsonio import from_json, to_json
from trioqueue.model.args.members import (
    ABSENT,
    ANY,
    COLLECTIONS,
    DICTS,
    get_field,
    is_instance,
    item_forms,
    member_of,
)
from trioqueue.model.args.positions import Hint, item_hints, key_text, pack, ranks
from trioqueue.model.args.stand_ins import class_name, convert
from trioqueue.model.args.unions import read
from trioqueue.model.values import is_pydantic

_JSON_TYPES = frozenset({str, int, float, bool, type(None), list, dict})
_FACTORIES = {cls.__name__: cls for cls in (list, dict, set, tuple, int, float, str, bool)}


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
        member = member_of(form, value)
        hint = describe(member, value)
        return {"member": form.labels[member], **hint} if member in form.rivals else hint
    cls = type(value)
    if isinstance(value, datetime | time):
        return _describe_time(value, in_model=form.in_model)
    if value is None or (form.kind == "scalar" and cls is form.cls):
        return {}
    hint = {}
    if form.kind == "record":
        if not isinstance(value, form.value_class):
            return {}
        hint = _describe_record(form, value)
    elif isinstance(value, DICTS):
        hint = _describe_dict(form, value)
        if isinstance(value, OrderedDict) and list(value) != list(dict.keys(value)):
            hint["order"] = ranks(map(key_text, value))  # JSON misses what `move_to_end` did
    elif isinstance(value, COLLECTIONS):
        items = list(value)
        hints = list(map(describe, item_forms(form, len(items)), items, strict=True))
        hint = {"items": pack(hints, _order(value, items) if any(hints) else None)}
    is_as_read = cls in _JSON_TYPES if form.cls is object else cls is form.value_class
    if isinstance(value, defaultdict):
        factories = (name for name, each in _FACTORIES.items() if each is value.default_factory)
        hint["factory"] = next(factories, None)
    elif not is_as_read and _may_change_class(form):
        hint["class"] = class_name(cls)
    return {key: part for key, part in hint.items() if part}


def _may_change_class(form: Form) -> bool:
    # pydantic's own types, such as EmailStr, only stand for another class.
    return not (issubclass(form.cls, enum.Enum) or form.cls.__module__.startswith("pydantic"))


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


def _describe_dict(form: Form, value: Mapping[Any, Any]) -> Hint:
    key_form, item_form = form.parts if form.kind == "dict" else (ANY, ANY)
    if key_form.kind == item_form.kind == "any" and is_builtin(dict(value)):
        return {}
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
        if (hint := describe(field.form, get_field(value, name)))
    }
    if not is_pydantic(form.cls):
        return {"fields": fields}
    extras = _describe_dict(ANY, value.__pydantic_extra__) if value.__pydantic_extra__ else {}
    return {
        "fields": fields,
        "unset": sorted(form.fields.keys() - value.__pydantic_fields_set__),
        "extras": {key: part for key, part in extras.items() if part},
    }


def _order(collection: Any, items: list[Any]) -> list[int] | None:
    if not isinstance(collection, set | frozenset):
        return None
    try:
        return ranks(map(to_json, items))
    except TypeError:  # only pydantic can write them
        return ranks(map(str, items))


@functools.lru_cache(maxsize=256)
def parse_hints(text: str | None) -> Hint:
    """Never raises: a job must not fail for its hints. The result is shared, so read it only."""
    try:
        hint = from_json(text or "{}")
        _check(hint)
    except ValueError, AttributeError, RecursionError:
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
        form = member_of(form, value)
    with suppress(Exception):
        if isinstance(value, datetime | time):
            value = _restore_time(value, hint)
        elif form.kind == "record":
            value = _restore_record(form, value, hint, data, is_shared=is_shared)
        elif isinstance(value, DICTS):
            value = _reorder(_restore_dict(form, value, hint, data), hint.get("order", []))
        elif type(value) in COLLECTIONS and "items" in hint:
            value = _restore_items(form, value, hint, data)
        if "factory" in hint and isinstance(value, dict):
            value = defaultdict(_FACTORIES[hint["factory"]], value)
        elif "class" in hint and _may_change_class(form):
            value = convert(value, hint["class"], form.declared)
    return value


def _as_member(union: Form, value: Any, hint: Hint, data: Any) -> Any:
    """pydantic chooses a member for itself, so another choice is read again from the JSON."""
    if union.in_model and data is not None:
        for member, label in union.labels.items():
            if label == hint.get("member") and not is_instance(member, value, exactly=True):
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
    return type(value)(map(restore, item_forms(form, len(items)), items, hints, plain, strict=True))


def _restore_dict(form: Form, value: Any, hint: Hint, data: Any) -> Any:
    if "keys" not in hint and "items" not in hint:
        return value
    key_form, item_form = form.parts if form.kind == "dict" else (ANY, ANY)
    texts = list(map(key_text, value))
    order, plain = ranks(texts), data if type(data) is dict else {}
    keys, items = (item_hints(hint, part, len(value), order) for part in ("keys", "items"))
    is_frozen = isinstance(value, frozendict)
    restored = {} if is_frozen else copy.copy(value)
    restored.clear()
    for text, (key, item), key_hint, inner in zip(texts, value.items(), keys, items, strict=True):
        item = restore(item_form, item, inner, plain.get(text))
        restored[restore(key_form, key, key_hint, text)] = item
    return type(value)(restored) if is_frozen else restored


def _reorder(value: dict[Any, Any], order: list[int]) -> dict[Any, Any]:
    if not order or sorted(order) != list(range(len(value))):
        return value
    keys = sorted(value, key=key_text)
    return type(value)({keys[place]: value[keys[place]] for place in order})


def _restore_record(form: Form, value: Any, hint: Hint, data: Any, *, is_shared: bool) -> Any:
    changes = {
        name: restore(form.fields[name].form, old, inner, _field_data(form, name, data))
        for name, inner in hint.get("fields", {}).items()
        if name in form.fields and (old := get_field(value, name)) is not ABSENT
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
            restored = _restore_dict(ANY, extras, hint["extras"], None)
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
