"""A quick test that a value is exact: it has just its annotated types, and no NaN or naive time.

An exact value may still need hints, for its zones and its unset fields. The test notes all that
those depend on, as a signature, so that they are worked out once for values that are alike.

It runs for every inserted job, so it is compiled, as attrs compiles `__eq__`: a walk over the
form would take several times as long as writing the JSON.
"""

import keyword
import marshal
from collections.abc import Callable, Hashable
from datetime import UTC, date, datetime, time, timezone
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from trioqueue.model.args.forms import Form
from trioqueue.model.checks import is_storable
from trioqueue.model.values import is_pydantic

Signature = tuple[Hashable, ...]

_PLAIN = frozenset({str, int, bool, type(None)})
# pydantic's annotations that only stand for another class.
_STANDS_FOR = {
    **dict.fromkeys(["AwareDatetime", "PastDatetime", "FutureDatetime"], datetime),
    **dict.fromkeys(["PastDate", "FutureDate"], date),
    "EmailStr": str,
}

_FUNCTION = """
def {name}(x, note):
 try:
  {body}
 except (AttributeError, KeyError):  # a field is absent
  return False
"""


def is_builtin(value: Any) -> bool:
    """marshal refuses every subclass of a built-in type, at any depth, and is written in C."""
    try:
        marshal.dumps(value)
    except ValueError:
        return False
    return True


def signature_function(form: Form) -> Callable[[Any], Signature | None]:
    """Its answer is `None` unless the value is exact. Equal signatures mean equal hints."""
    is_exact = _Compiler().compile(form)

    def signature(value: Any) -> Signature | None:
        notes: list[Hashable] = []
        try:
            return tuple(notes) if is_exact(value, notes.append) else None
        except Exception:  # it holds itself, or a zone raised; the full check will say so
            return None

    return signature


def _note_zone(at: datetime | time, note: Callable[[Hashable], None]) -> bool:
    """False for a zone of an unknown class, and for a datetime that JSON may not keep."""
    zone = type(at.tzinfo)
    if zone not in (timezone, ZoneInfo, type(None)) and "pydantic_core" not in zone.__module__:
        return False
    note((repr(at.tzinfo), at.fold))  # not the zone itself, whose `==` ignores its name
    if isinstance(at, time):
        return True
    offset = at.utcoffset()
    return offset is not None and not offset.total_seconds() % 60


class _Compiler:
    """Writes one function for each record and collection. `note` returns `None`."""

    def __init__(self) -> None:
        self._scope: dict[str, Any] = {"UTC": UTC, "PLAIN": _PLAIN, "is_builtin": is_builtin}
        self._scope |= {"is_storable": is_storable, "note_zone": _note_zone}
        self._functions: dict[Form, str] = {}

    def compile(self, form: Form) -> Callable[..., bool]:
        test: Callable[..., bool] = self._scope[self._function(form)]
        return test

    def _function(self, form: Form) -> str:
        if form not in self._functions:
            name = self._functions[form] = f"test_{len(self._functions)}"
            exec(_FUNCTION.format(name=name, body="\n  ".join(self._body(form))), self._scope)
        return self._functions[form]

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self._scope)}"
        self._scope[name] = value
        return name

    def _body(self, form: Form) -> list[str]:
        if form.kind not in ("record", "list", "tuple", "dict"):
            return [f"return {self._test(form, 'x')}"]
        is_typed_dict = form.kind == "record" and issubclass(form.cls, dict)
        lines = [f"if type(x) is not {self._constant(dict if is_typed_dict else form.cls)}:"]
        lines.append(" return False")
        tests = []
        if _takes_notes(form):  # a hint points at items by their places
            if form.cls in (set, frozenset) or (
                form.kind == "dict" and _takes_notes(form.parts[0])
            ):
                return ["return False"]
            if form.kind == "list":
                lines.append("note(len(x))")
            elif form.value_class is dict or form.kind == "dict":
                lines.append("note(tuple(x))")
        if form.cls in (list, dict) and _is_untyped(form):
            tests = ["is_builtin(x)"]
        elif is_pydantic(form.cls):
            lines += ["held = x.__dict__", "note(frozenset(x.__pydantic_fields_set__))"]
            tests = ["not x.__pydantic_extra__"]
        elif form.kind == "list":
            lines += ["for item in x:", f" if not {self._test(form.parts[0], 'item')}:"]
            lines.append("  return False")
        elif form.kind == "dict":
            key, item = self._test(form.parts[0], "key"), self._test(form.parts[1], "item")
            lines += ["for key, item in x.items():", f" if not ({key} and {item}):"]
            lines.append("  return False")
        elif form.kind == "tuple":
            tests = [f"len(x) == {len(form.parts)}"]
            tests += [self._test(part, f"x[{index}]") for index, part in enumerate(form.parts)]
        for name, field in form.fields.items():
            if is_typed_dict:
                tests.append(f"({name!r} not in x or {self._test(field.form, f'x[{name!r}]')})")
            elif is_pydantic(form.cls):
                tests.append(self._test(field.form, f"held[{name!r}]"))
            else:
                is_word = name.isidentifier() and not keyword.iskeyword(name)
                tests.append(self._test(field.form, f"x.{name}") if is_word else "False")
        return [*lines, f"return {' and '.join(tests) or True}"]

    def _test(self, form: Form, x: str) -> str:
        if form.rivals:
            return "False"
        if form.kind == "any":
            return f"(type({x}) in PLAIN or is_builtin({x}))"
        if form.kind == "union":
            members = [self._test(member, x) for member in form.parts]
            if _takes_notes(form):
                members = [f"({test} and not note({index}))" for index, test in enumerate(members)]
            return f"({' or '.join(members)})"
        if form.kind == "choice" and form.cls is object:
            types = _PLAIN.intersection(map(type, form.choices))
            return (
                f"(type({x}) in {self._constant(types)} and {x} in {self._constant(form.choices)})"
            )
        if form.kind not in ("scalar", "choice"):
            return f"{self._function(form)}({x}, note)"
        cls = _scalar_class(form)
        test = f"type({x}) is {self._constant(cls)}"
        if cls in (datetime, time):
            is_utc = f"{x}.tzinfo is UTC and not {x}.fold and not note(UTC)"
            test += f" and ({is_utc} or note_zone({x}, note))"
        elif cls is float:
            test += f" and {x} - {x} == 0"  # finite
        elif cls is Decimal:
            test += f" and {x}.is_finite()"
        elif cls is str and form.in_model:  # a serializer may keep a NUL out of the JSON
            test += f" and ({x}.isprintable() or is_storable({x}))"
        return f"({test})"


def _scalar_class(form: Form) -> Any:
    is_pydantics = form.cls.__module__.startswith("pydantic.")
    return _STANDS_FOR.get(form.cls.__name__, form.cls) if is_pydantics else form.cls


def _takes_notes(form: Form) -> bool:
    forms = (form, *form.descendants)
    return any(_scalar_class(each) in (datetime, time) or is_pydantic(each.cls) for each in forms)


def _is_untyped(form: Form) -> bool:
    *keys, item = form.parts
    return item.kind == "any" and all(key.kind == "any" or key.cls is str for key in keys)
