"""Reads the unions that msgspec cannot, such as those of two classes, and whatever holds them.

Every other part of a value is still read by msgspec or pydantic.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Annotated, Any

import attrs
import msgspec

from trioqueue.model.args.fit import Fitter
from trioqueue.model.args.forms import Form
from trioqueue.model.args.jsonio import decode_other, to_json
from trioqueue.model.args.positions import Hint, item_hints, key_text, ranks
from trioqueue.model.values import is_pydantic


@functools.lru_cache(maxsize=4096)
def _library_decoder(form: Form) -> Callable[[bytes], Any] | None:
    if form.in_model and not is_pydantic(form.cls):
        import pydantic

        adapter = pydantic.TypeAdapter(form.annotation)
        return functools.partial(adapter.validate_json, by_name=True)
    try:
        return msgspec.json.Decoder(form.annotation, dec_hook=decode_other).decode
    except TypeError as error:
        if not form.children or "union" not in str(error).lower():
            raise
    except RecursionError:  # msgspec cannot follow a `type` alias that holds itself
        pass
    return None


def check_readable(form: Form) -> None:
    """Raises `TypeError` if anything but a union keeps msgspec from reading it."""
    for each in (form, *form.descendants):
        if not each.in_model:
            _library_decoder(each)


def read(form: Form, data: Any, hint: Hint) -> Any:
    """The value of plain JSON. A union is the member that `hint` names, or the best fit."""
    return _Reader().read(form, data, hint, "$")


def _invalid(problem: str, path: str) -> msgspec.ValidationError:
    """An error in msgspec's style, whose path begins at the root."""
    problem, _, rest = problem.partition(" - at `$")
    path += rest.removesuffix("`")
    return msgspec.ValidationError(problem if path == "$" else f"{problem} - at `{path}`")


class _Reader:
    """Reads one document."""

    def __init__(self) -> None:
        self._fitter = Fitter()
        # So that a fault deep in nested unions is not met again for each choice above it.
        self._failures: dict[tuple[Form, int], msgspec.ValidationError] = {}

    def read(self, form: Form, data: Any, hint: Hint, path: str) -> Any:
        if decode := _library_decoder(form):
            return self._decode(decode, data, path)
        if form.kind == "union":
            return self._union(form, data, hint, path)
        outline: Any = dict if dict in form.json_types else list
        if form.constraints or type(data) is not outline:
            annotation = Annotated[(outline, *form.constraints)] if form.constraints else outline
            self._decode(msgspec.json.Decoder(annotation).decode, data, path)
        if form.kind == "record":
            return self._record(form, data, hint, path)
        if form.kind == "dict":
            return form.cls(self._dict(form, data, hint, path))
        forms = form.parts * len(data) if form.kind == "list" else form.parts
        if len(forms) != len(data):
            raise _invalid(f"Expected `array` of length {len(forms)}", path)
        order = ranks(map(to_json, data)) if form.cls in (set, frozenset) else None
        items = zip(forms, data, item_hints(hint, "items", len(data), order), strict=True)
        return form.cls(self.read(*item, f"{path}[{index}]") for index, item in enumerate(items))

    def _decode(self, decode: Callable[[bytes], Any], data: Any, path: str) -> Any:
        try:
            return decode(to_json(data))
        except msgspec.ValidationError as error:
            raise _invalid(str(error), path) from error.__cause__

    def _union(self, form: Form, data: Any, hint: Hint, path: str) -> Any:
        if failure := self._failures.get((form, id(data))):
            raise failure

        def rank(member: Form) -> tuple[Any, ...]:
            misfit = self._fitter.measure(member, data)
            return type(data) not in member.json_types, *misfit.rank

        named = [part for part in form.parts if form.labels[part] == hint.get("member")]
        failures = []
        for members in (named, [part for part in form.parts if part not in named]):
            for member in sorted(members, key=rank) if len(members) > 1 else members:
                try:
                    return self.read(member, data, hint, path)
                except msgspec.ValidationError as error:
                    failures.append(error)
        if isinstance(data, list | dict):
            self._failures[form, id(data)] = failures[0]
        raise failures[0]

    def _dict(self, form: Form, data: dict[str, Any], hint: Hint, path: str) -> Any:
        keys, items = form.parts
        hints = item_hints(hint, "items", len(data), ranks(map(key_text, data)))
        key_hints = item_hints(hint, "keys", len(data), ranks(map(key_text, data)))
        return {
            self._key(keys, key, key_hint, path): self.read(items, item, inner, f"{path}[...]")
            for (key, item), inner, key_hint in zip(data.items(), hints, key_hints, strict=True)
        }

    def _key(self, form: Form, key: str, hint: Hint, path: str) -> Any:
        if _library_decoder(form) is None:
            return self.read(form, key, hint, path)
        return next(iter(self._decode(_key_decoder(form), {key: None}, path)))

    def _record(self, form: Form, data: Any, hint: Hint, path: str) -> Any:
        if form.layout == "array":
            data = dict(zip((field.keys[0] for field in form.stored_fields), data, strict=False))
        if form.tag and data.get(form.tag.name, tag := form.tag.form.choices[0]) != tag:
            raise _invalid("Invalid value", f"{path}.{form.tag.name}")
        values, hints = {}, hint.get("fields", {})
        for name, field in form.fields.items():
            if (key := field.keys[0]) in data:
                inner = hints.get(name, {})
                values[name] = self.read(field.form, data[key], inner, f"{path}.{key}")
            elif field.required:
                raise _invalid(f"Object missing required field `{key}`", path)
        try:
            return _build(form.cls, values)
        except (TypeError, ValueError) as error:
            raise _invalid(str(error), path) from error


@functools.lru_cache(maxsize=1024)
def _key_decoder(form: Form) -> Callable[[bytes], Any]:
    mapping: Any = dict
    return msgspec.json.Decoder(mapping[form.annotation, None], dec_hook=decode_other).decode


def _build(cls: Any, values: dict[str, Any]) -> Any:
    """As msgspec does it: without `__init__`, so that converters do not run a second time."""
    is_attrs = hasattr(cls, "__attrs_attrs__")
    if not (is_attrs or hasattr(cls, "__dataclass_fields__")):
        return cls(**values)
    record: Any = object.__new__(cls)
    if hasattr(record, "__attrs_pre_init__"):
        record.__attrs_pre_init__()
    for field in attrs.fields(cls) if is_attrs else dataclasses.fields(cls):
        value = values[field.name] if field.name in values else _default(field, record)
        object.__setattr__(record, field.name, value)
    if is_attrs:
        attrs.validate(record)
    for hook in ("__post_init__", "__attrs_post_init__"):
        if hasattr(record, hook):
            getattr(record, hook)()
    return record


def _default(field: Any, record: Any) -> Any:
    if hasattr(field.default, "takes_self"):
        return field.default.factory(*[record] * field.default.takes_self)
    if hasattr(field.default, "get_default"):  # pydantic.Field, in a pydantic dataclass
        return field.default.get_default(call_default_factory=True)
    return field.default_factory() if field.default is dataclasses.MISSING else field.default
