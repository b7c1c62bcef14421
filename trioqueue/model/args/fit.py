"""How well plain JSON fits a form: to choose a union's member, and to find what is unknown."""

import enum
from collections.abc import Mapping
from typing import Any

import attrs

from trioqueue.model.args.forms import Form
from trioqueue.model.args.jsonio import to_json

# Where a recursive class is met again, the path at which its fields are named.
Folds = Mapping[tuple[Form, str], str]


def field_path(path: str, key: str) -> str:
    key = key.replace("=", "%3D")  # the first = in a name begins its value
    return f"{path}.{key}" if path else key


def value_name(path: str, value: Any) -> str:
    return f"{path}={value if isinstance(value, str) else to_json(value).decode()}"


@attrs.define
class Misfit:
    """What a form would make of some JSON."""

    # Wrong types and absent required fields.
    errors: int = 0
    lacks_required: bool = False
    fields: set[str] = attrs.Factory(set)
    values: set[str] = attrs.Factory(set)
    # Absent fields that have defaults.
    defaults: int = 0

    @property
    def rank(self) -> tuple[int, ...]:
        return self.errors, len(self.values), len(self.fields), self.defaults


class Fitter:
    """Measures one document. It remembers unions, or nested ones would take exponential time."""

    def __init__(self, folds: Folds | None = None) -> None:
        self._folds = folds or {}
        self._best: dict[tuple[Form, int, str], Misfit] = {}

    def measure(self, form: Form, data: Any, path: str = "") -> Misfit:
        misfit = Misfit()
        self._visit(form, data, path, misfit)
        return misfit

    def _visit(self, form: Form, data: Any, path: str, misfit: Misfit) -> None:
        if form.kind == "any":
            return
        if form.kind == "union":
            self._union(form, data, path, misfit)
        elif form.kind == "choice" and not isinstance(data, list | dict):
            lacked = _lacked(form, data)
            misfit.errors += bool(lacked) and type(data) not in form.json_types
            misfit.values.update(value_name(path, each) for each in lacked if each is not None)
        elif form.layout == "root":
            path = self._folds.get((form, path), path)
            self._visit(form.children[0], data, path, misfit)
        elif type(data) not in form.json_types:
            misfit.errors += not (type(data) is int and float in form.json_types)
        elif form.kind == "list":
            for item in data:
                self._visit(form.parts[0], item, f"{path}[]", misfit)
        elif form.kind == "tuple":
            self._array(list(form.parts), data, path, misfit)
        elif form.kind == "dict":
            keys, items = form.parts
            for key, item in data.items():
                if keys.kind == "choice":
                    is_number = int in keys.json_types and key.removeprefix("-").isdecimal()
                    self._visit(keys, int(key) if is_number else key, f"{path}{{key}}", misfit)
                self._visit(items, item, f"{path}{{}}", misfit)
        elif form.kind == "record":
            self._record(form, data, self._folds.get((form, path), path), misfit)

    def _union(self, form: Form, data: Any, path: str, misfit: Misfit) -> None:
        key = (form, id(data), path)
        if key not in self._best:
            # A member of the right JSON type says more than one that is simply wrong.
            members = [part for part in form.parts if type(data) in part.json_types] or form.parts
            measured = (self.measure(member, data, path) for member in members)
            self._best[key] = min(measured, key=lambda each: each.rank)
        best = self._best[key]
        misfit.errors += best.errors
        misfit.lacks_required |= best.lacks_required
        misfit.fields |= best.fields
        misfit.values |= best.values
        misfit.defaults += best.defaults

    def _array(self, forms: list[Form], data: list[Any], path: str, misfit: Misfit) -> None:
        for index, (form, item) in enumerate(zip(forms, data, strict=False)):
            self._visit(form, item, f"{path}[{index}]", misfit)
        misfit.fields.update(f"{path}[{index}]" for index in range(len(forms), len(data)))
        misfit.defaults += max(0, len(forms) - len(data))

    def _record(self, form: Form, data: Any, path: str, misfit: Misfit) -> None:
        if form.layout == "array":
            self._array([field.form for field in form.stored_fields], data, path, misfit)
            return
        for key, item in data.items():
            if field := form.by_key.get(key):
                self._visit(field.form, item, field_path(path, key), misfit)
            elif not form.keeps_extras:
                misfit.fields.add(field_path(path, key))
        for field in form.fields.values():
            if data.keys().isdisjoint(field.keys):
                misfit.errors += field.required
                misfit.lacks_required |= field.required
                misfit.defaults += not field.required


def _lacked(form: Form, value: Any) -> list[Any]:
    """The value if the enum or Literal lacks it; of a Flag, each bit that it lacks."""
    if value in form.choices:
        return []
    if form.cls is object:
        return [value]
    try:
        member = form.cls(value)  # `_missing_` may know it
    except Exception:
        member = None
    if issubclass(form.cls, enum.Flag) and type(value) is int and value > 0:
        # With boundary=CONFORM, unknown bits are dropped in silence.
        known = [member.value] if isinstance(member, enum.Flag) else form.choices
        bits = (1 << shift for shift in range(value.bit_length()) if value >> shift & 1)
        return [bit for bit in bits if not any(bit & each for each in known)]
    return [value] if member is None else []
