"""A quick test that a value has exactly its annotated types, and so needs no hints.

It runs for every inserted job, so it is compiled, as attrs compiles `__eq__`: a walk over the
form would take several times as long as writing the JSON.
"""

import keyword
import marshal
from collections.abc import Callable
from datetime import UTC, datetime, time
from typing import Any

import attrs

from trioqueue.model.args.forms import Form
from trioqueue.model.values import is_pydantic

_PLAIN = frozenset({str, int, bool, type(None)})


def is_builtin(value: Any) -> bool:
    """marshal refuses every subclass of a built-in type, at any depth, and is written in C."""
    try:
        marshal.dumps(value)
    except ValueError:
        return False
    return True


def exact_test(form: Form) -> Callable[[Any], bool]:
    """The test may fail a value that needs no hints, but never passes one that does."""
    return _Compiler().compile(form)


class _Compiler:
    """Writes one function for each record and collection."""

    def __init__(self) -> None:
        self._scope: dict[str, Any] = {"UTC": UTC, "PLAIN": _PLAIN, "is_builtin": is_builtin}
        self._scope["ABSENT"] = (AttributeError, KeyError)
        self._functions: dict[Form, str] = {}

    def compile(self, form: Form) -> Callable[[Any], bool]:
        test: Callable[[Any], bool] = self._scope[self._function(form)]
        return test

    def _function(self, form: Form) -> str:
        if form not in self._functions:
            name = self._functions[form] = f"test_{len(self._functions)}"
            body = "\n  ".join(self._body(form))
            exec(
                f"def {name}(x):\n try:\n  {body}\n except ABSENT:\n  return False",
                self._scope,
            )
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
        if form.kind in ("list", "dict") and _is_untyped(form):
            tests = ["is_builtin(x)"]
        elif is_pydantic(form.cls):
            lines.append("held = x.__dict__")
            tests = ["not x.__pydantic_extra__", "held.keys() == x.__pydantic_fields_set__"]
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
            return f"({' or '.join(self._test(member, x) for member in form.parts)})"
        if form.kind == "choice" and form.cls is object:
            return f"(type({x}) in PLAIN)"
        if form.kind not in ("scalar", "choice"):
            return f"{self._function(form)}({x})"
        test = f"type({x}) is {self._constant(form.cls)}"
        if form.cls in (datetime, time):
            plain_zone = None if form.in_model else "UTC"
            test += f" and ({x}.tzinfo is {plain_zone} or {x}.tzinfo is None) and not {x}.fold"
        elif form.cls is float:
            test += f" and {x} - {x} == 0"  # finite
        return f"({test})"


def _is_untyped(form: Form) -> bool:
    *keys, item = form.parts
    return item.kind == "any" and all(key.kind == "any" or key.cls is str for key in keys)


def survives_json(form: Form) -> bool:
    """Whether every value that passes `exact_test` is sure to be read back as it was."""
    return form not in form.descendants and all(map(_is_simple, (form, *form.descendants)))


def _is_simple(form: Form) -> bool:
    if form.in_model or form.constraints:
        return False
    if form.kind == "scalar":
        return form.cls in _PLAIN or form.cls is float
    if form.kind == "dict":
        return form.parts[0].cls is str
    if form.kind != "record":
        return form.kind in ("list", "tuple", "union")
    cls = form.cls
    hooks = ("__post_init__", "__attrs_pre_init__", "__attrs_post_init__", "__pydantic_fields__")
    if any(hasattr(cls, hook) for hook in hooks) or any(name[0] == "_" for name in form.fields):
        return False
    if attrs.has(cls):
        return not any(field.validator or field.converter for field in attrs.fields(cls))
    return hasattr(cls, "__dataclass_fields__")
