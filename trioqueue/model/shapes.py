"""What a class reads of JSON, so that a worker can tell a job that newer code inserted.

A name is a field's path, or a path and one value of the enum or Literal there:

| Name              | Meaning |
|-------------------|---------|
| `order.id`        | A field of a nested class. |
| `lines[].sku`     | A field of each item of a list or set. |
| `pair[0]`         | A place in a tuple or NamedTuple. |
| `by_name{}.x`     | A field of each value of a dict. |
| `status=refunded` | A value. A Flag's bits are named one by one. |
| `by_size{key}=s`  | A value of a dict's key. |

The fields of a recursive class are named once, at its shortest path. Names and versions are stored,
and compared between releases.
"""

import functools
import hashlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Literal

import attrs
import msgspec

from trioqueue.model.args.fit import Fitter, Folds, field_path, value_name
from trioqueue.model.args.forms import Form
from trioqueue.model.args.jsonio import from_json, to_json
from trioqueue.model.codec import Codec

_LIBRARIES = {"builtins", "datetime", "decimal", "uuid", "ipaddress", "pathlib", "pydantic"}


@attrs.frozen
class Shape:
    """The names that a class reads, and a hash that also covers their types."""

    names: frozenset[str]
    version: int


@attrs.frozen
class Unknown:
    """The fields of some JSON that a class would drop, and the values that it lacks."""

    fields: frozenset[str]
    values: frozenset[str]


def shape_of(kind: str, cls: type) -> Shape:
    """Raises `InvalidJob` if the class's annotations cannot be read."""
    outline = _outline(cls)
    digest = hashlib.blake2b(to_json([kind, sorted(outline.names), sorted(outline.types)]))
    version = int.from_bytes(digest.digest()[:4], "big", signed=True)
    return Shape(frozenset(outline.names), version or 1)


def unknown_in(cls: type, encoded: bytes | str) -> Unknown | None:
    """`None` if the class knows all that is in the JSON, or if that is malformed."""
    outline = _outline(cls)
    try:
        try:
            outline.check(encoded)
        except msgspec.ValidationError:
            misfit = Fitter(outline.folds).measure(outline.form, from_json(encoded))
            if misfit.fields or misfit.values:
                return Unknown(frozenset(misfit.fields), frozenset(misfit.values))
    except ValueError, RecursionError:
        pass
    return None


def lacks_required(cls: type, encoded: bytes | str) -> bool:
    """Whether the JSON has no value for some field that has no default."""
    outline = _outline(cls)
    try:
        return Fitter(outline.folds).measure(outline.form, from_json(encoded)).lacks_required
    except ValueError, RecursionError:
        return False


def path_of(value_name: str) -> str:
    """A name without its value, which is part of a job's args and must reach no log."""
    return value_name.partition("=")[0]


@attrs.frozen
class _Outline:
    """All that is worked out once for a class."""

    form: Form
    names: set[str]
    # Each field's path, its type, and whether it is required.
    types: set[tuple[str, str, bool]]
    folds: Folds
    # Passes only JSON in which nothing is unknown, though not all such JSON.
    check: Callable[[bytes | str], object]


@functools.lru_cache(maxsize=4096)
def _outline(cls: type) -> _Outline:
    root = Codec[Any](cls, getattr(cls, "__name__", "args")).form
    names: set[str] = set()
    types = {("", _type_name(root), True)}
    folds: dict[tuple[Form, str], str] = {}
    # Breadth first, and by name, so that a recursive class's path does not depend on field order.
    # Whatever lies under one recursive class shares a record of where each such class was met.
    waiting: deque[tuple[Form, str, dict[Form, str] | None]] = deque([(root, "", None)])
    while waiting:
        form, path, met = waiting.popleft()
        if form.kind == "record" and form in form.descendants:
            met = {} if met is None else met
            if form in met:
                folds.setdefault((form, path), met[form])
                continue
            met[form] = folds[form, path] = path
        names.update(value_name(path, choice) for choice in form.choices if choice is not None)
        for inner, place, required in sorted(_places(form, path), key=lambda each: each[1]):
            if required is not None:
                names.add(place)
                types.add((place, _type_name(inner), required))
            waiting.append((inner, place, met))
    return _Outline(root, names, types, folds, msgspec.json.Decoder(_mirror(root, {})).decode)


def _places(form: Form, path: str) -> Iterator[tuple[Form, str, bool | None]]:
    """The forms directly inside, their paths, and for those that are fields, if required."""
    if form.kind == "union" or form.layout == "root":
        yield from ((child, path, None) for child in form.children)
    elif form.kind == "list":
        yield form.parts[0], f"{path}[]", None
    elif form.kind == "dict":
        yield form.parts[0], f"{path}{{key}}", None
        yield form.parts[1], f"{path}{{}}", None
    elif form.kind == "tuple":
        yield from ((part, f"{path}[{index}]", True) for index, part in enumerate(form.parts))
    elif form.layout == "array":
        for index, field in enumerate(form.stored_fields):
            yield field.form, f"{path}[{index}]", field.required
    else:
        for key, field in form.by_key.items():
            yield field.form, field_path(path, key), field.required


def _type_name(form: Form, outer: tuple[Form, ...] = ()) -> str:
    """Free of the names of the user's classes."""
    if form.kind == "scalar":
        bases = (base for base in form.cls.__mro__ if base.__module__.split(".")[0] in _LIBRARIES)
        return str(next(bases).__name__)
    if form.layout == "root" and form not in outer:
        return _type_name(form.children[0], (*outer, form))
    parts = [_type_name(part, outer) for part in form.parts]
    if form.kind == "union":
        return "|".join(sorted(set(parts)))
    name = form.cls.__name__ if form.kind == "list" else form.kind
    return f"{name}{'+' * form.keeps_extras}[{','.join(parts)}]"


def _mirror(form: Form, made: dict[Form, Any]) -> Any:
    """A type that msgspec reads quickly, and that refuses whatever may be unknown."""
    if form not in made:
        made[form] = None  # where a class holds itself, only null passes
        made[form] = _make_mirror(form, made)
    return made[form]


def _make_mirror(form: Form, made: dict[Form, Any]) -> Any:
    if not any(each.kind in ("record", "choice", "tuple") for each in (form, *form.descendants)):
        return Any if form.kind == "scalar" else msgspec.Raw
    generic: Any
    if form.kind == "choice":
        generic = Literal
        return generic[(None, *(each for each in form.choices if type(each) in (str, int)))]
    if form.kind == "union" or form.layout == "root":
        members = [child for child in form.children if child.cls is not type(None)]
        return _mirror(members[0], made) if len(members) == 1 else None
    if form.kind == "record" and form.layout == "object":
        fields = [
            (f"field_{index}", _mirror(field.form, made), msgspec.field(default=None, name=key))
            for index, (key, field) in enumerate(form.by_key.items())
        ]
        try:
            struct = msgspec.defstruct(
                "Mirror", fields, forbid_unknown_fields=not form.keeps_extras
            )
        except ValueError:  # a name that msgspec does not allow
            return None
        return struct | None
    inner = [field.form for field in form.stored_fields] or form.parts
    parts = [_mirror(part, made) for part in inner]
    if form.kind == "dict":
        generic, parts[0] = dict, str
        if form.parts[0].kind == "choice":
            return None
    else:
        generic = list if form.kind == "list" else tuple
    return generic[tuple(parts)] | None
