"""Annotations as a graph of forms, alike for every library of classes.

`msgspec.inspect` cannot serve: it stops at pydantic's models, and refuses unions of classes.
"""

import dataclasses
import enum
import typing
from collections import abc, defaultdict, deque
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar
from uuid import UUID

import attrs
import msgspec

from trioqueue.model.signatures import annotations_of
from trioqueue.model.values import field_names, is_pydantic

Kind = Literal["any", "scalar", "choice", "list", "tuple", "dict", "union", "record"]

_ABSTRACT: dict[Any, type] = {
    **dict.fromkeys([abc.Collection, abc.Sequence, abc.MutableSequence], list),
    **dict.fromkeys([abc.Set, abc.MutableSet], set),
    **dict.fromkeys([abc.Mapping, abc.MutableMapping], dict),
}
_WRAPPERS = (typing.Final, typing.Required, typing.NotRequired, typing.ReadOnly)
_JSON_SCALARS = (type(None), bool, int, float, str)
_WRITTEN_AS_TEXT = (bytes, bytearray, date, time, timedelta, UUID, Decimal)


@attrs.frozen
class Field:
    """A field of a record. `keys` are its names in JSON; the first is the one that is written."""

    name: str
    keys: tuple[str, ...]
    form: Form
    required: bool


@attrs.define(eq=False, repr=False)
class Form:
    """What one annotation allows. Recursive classes make cycles."""

    kind: Kind
    annotation: Any
    # The class that is read, and the one that was written: `list` and `Sequence`.
    cls: Any = object
    declared: Any = object
    # The item of a list, the items of a tuple, a dict's key and value, or a union's members.
    parts: tuple[Form, ...] = ()
    fields: dict[str, Field] = attrs.Factory(dict)
    # What an enum or a Literal allows, as JSON has it.
    choices: tuple[Any, ...] = ()
    # Whether pydantic reads it, rather than msgspec.
    in_model: bool = False
    constraints: tuple[msgspec.Meta, ...] = ()
    # How a record is written: a RootModel as its one field, a NamedTuple as an array.
    layout: Literal["object", "array", "root"] = "object"
    tag: Field | None = None
    keeps_extras: bool = False
    # Those of a generic record.
    arguments: tuple[Form, ...] = ()

    @cached_property
    def value_class(self) -> Any:
        """The class of what is read, which for a TypedDict is `dict`."""
        return dict if self.kind == "record" and issubclass(self.cls, dict) else self.cls

    @cached_property
    def children(self) -> "list[Form]":  # noqa: UP037 (attrs evaluates it)
        return [*self.parts, *(field.form for field in self.fields.values())]

    @cached_property
    def descendants(self) -> "set[Form]":  # noqa: UP037 (attrs evaluates it)
        """Every form inside this one, which is among them only if it is recursive."""
        found: set[Form] = set()
        waiting = list(self.children)
        while waiting:
            if (form := waiting.pop()) not in found:
                found.add(form)
                waiting += form.children
        return found

    @cached_property
    def stored_fields(self) -> list[Field]:
        return [*([self.tag] if self.tag else []), *self.fields.values()]

    @cached_property
    def by_key(self) -> dict[str, Field]:
        return {key: field for field in self.stored_fields for key in field.keys}

    @cached_property
    def json_types(self) -> frozenset[type]:
        """The types of plain JSON that it may be written as."""
        if self.kind == "union" or self.layout == "root":
            return frozenset().union(*(child.json_types for child in self.children))
        if self.kind == "choice":
            return frozenset(map(type, self.choices))
        if self.kind in ("list", "tuple") or self.layout == "array":
            return frozenset({list})
        if self.kind in ("dict", "record"):
            return frozenset({dict})
        if self.kind == "scalar":
            for base in (*_JSON_SCALARS, *_WRITTEN_AS_TEXT):
                if issubclass(self.cls, base):
                    return frozenset({base if base in _JSON_SCALARS else str})
        return frozenset({bool, int, float, str, list, dict})

    @cached_property
    def rivals(self) -> "set[Form]":  # noqa: UP037 (attrs evaluates it)
        """The members of a union that JSON may not tell from another."""
        members = self.parts if self.kind == "union" else ()
        return {
            one
            for one in members
            for other in members
            if one is not other
            and one.json_types & other.json_types
            and not (one.tag and other.tag)
        }

    @cached_property
    def is_ambiguous(self) -> bool:
        """Whether it is, or holds, a union whose members JSON may not tell apart."""
        return any(form.rivals for form in (self, *self.descendants))

    @cached_property
    def labels(self) -> "dict[Form, str]":  # noqa: UP037 (attrs evaluates it)
        """A name for each member of a union, with modules only where they are needed."""
        short = [_label(member, full=False) for member in self.parts]
        return {
            member: label if short.count(label) == 1 else _label(member, full=True)
            for member, label in zip(self.parts, short, strict=True)
        }


def _label(form: Form, *, full: bool, depth: int = 0) -> str:
    if form.kind == "choice" and form.cls is object:
        return "Literal"
    name = f"{form.cls.__module__}.{form.cls.__qualname__}" if full else form.cls.__name__
    if depth > 3 or not (inner := form.parts or form.arguments):
        return str(name)
    parts = [_label(part, full=full, depth=depth + 1) for part in inner]
    return "|".join(sorted(parts)) if form.kind == "union" else f"{name}[{','.join(parts)}]"


def form_of(annotation: Any) -> Form:
    """Raises `NameError` while an annotation names what is not defined yet."""
    return _Builder().build(annotation, {}, in_model=False)


class _Builder:
    """Makes one form for each class, so that a class may hold itself."""

    def __init__(self) -> None:
        self._records: dict[tuple[Any, ...], Form] = {}
        self._aliases: list[Any] = []

    def build(self, hint: Any, scope: dict[Any, Any], *, in_model: bool) -> Form:
        hint, constraints = _unwrap(_substitute(hint, scope))
        origin: Any = typing.get_origin(hint) or hint
        args = typing.get_args(hint)
        annotation = Annotated[(hint, *constraints)] if constraints else hint

        def make(kind: Kind, cls: Any = object, parts: abc.Iterable[Any] = ()) -> Form:
            forms = tuple(self.build(part, {}, in_model=in_model) for part in parts)
            return Form(
                kind, annotation, cls, origin, forms, in_model=in_model, constraints=constraints
            )

        if type(origin).__name__ == "TypeAliasType":  # typing's, or typing_extensions'
            if origin in self._aliases:  # inside itself, an alias is read as plain JSON
                return self.build(Any, {}, in_model=in_model)
            self._aliases.append(origin)
            bound = dict(zip(origin.__type_params__, args, strict=False))
            form = self.build(origin.__value__, bound, in_model=in_model)
            self._aliases.pop()
            return form
        if origin is typing.Union:
            form = make("union", parts=(arg for arg in args if arg is not msgspec.UnsetType))
            nested = (part.parts if part.kind == "union" else (part,) for part in form.parts)
            form.parts = tuple(member for members in nested for member in members)
            return form
        if origin is Literal or issubclass(type(origin), enum.EnumMeta):
            form = make("choice", object if origin is Literal else origin)
            options = args or origin.__members__.values()
            values = (each.value if isinstance(each, enum.Enum) else each for each in options)
            form.choices = tuple(value for value in values if type(value) in _JSON_SCALARS)
            return form
        if not isinstance(origin, type) or origin in (Any, object):
            return make("any")
        if _is_record(origin):
            return self._record(hint, origin, in_model=in_model or is_pydantic(origin))
        cls = _ABSTRACT.get(origin, origin)
        if cls is tuple and args and args[-1] is not ...:
            return make("tuple", tuple, args)
        if cls in (list, tuple, set, frozenset, deque):
            return make("list", cls, args[:1] or [Any])
        if cls in (dict, frozendict) or (in_model and issubclass(cls, dict)):
            return make("dict", cls, [*args, Any, Any][:2])
        return make("scalar", cls)

    def _record(self, hint: Any, cls: Any, *, in_model: bool) -> Form:
        # By repr, since the arguments of a generic class need not be hashable.
        key = (cls, repr(typing.get_args(hint)), in_model)
        if key in self._records:
            return self._records[key]
        form = self._records[key] = Form("record", hint, cls, cls, in_model=in_model)
        outer_aliases, self._aliases = self._aliases, []
        arguments = typing.get_args(hint)
        form.arguments = tuple(self.build(each, {}, in_model=in_model) for each in arguments)
        scopes = _scopes(cls, arguments)
        for name, keys, annotation, required in _declared_fields(cls, in_model=in_model):
            owners = (base for base in cls.__mro__ if name in annotations_of(base))
            inner = self.build(annotation, scopes[next(owners, cls)], in_model=in_model)
            form.fields[name] = Field(name, keys, inner, required)
        self._aliases = outer_aliases
        if is_pydantic(cls):
            form.keeps_extras = cls.model_config.get("extra") == "allow"
            form.layout = "root" if cls.__pydantic_root_model__ else "object"
        elif issubclass(cls, tuple):
            form.layout = "array"
        elif config := getattr(cls, "__struct_config__", None):
            form.layout = "array" if config.array_like else "object"
            if config.tag is not None:
                choice = Form("choice", Any, choices=(config.tag,))
                form.tag = Field(config.tag_field, (config.tag_field,), choice, required=False)
        return form


def _unwrap(hint: Any) -> tuple[Any, tuple[msgspec.Meta, ...]]:
    constraints: tuple[msgspec.Meta, ...] = ()
    while True:
        origin = typing.get_origin(hint)
        if origin is Annotated:
            constraints += tuple(m for m in hint.__metadata__ if isinstance(m, msgspec.Meta))
            hint = hint.__origin__
        elif origin in _WRAPPERS:
            hint = hint.__args__[0]
        elif isinstance(hint, typing.NewType):
            hint = hint.__supertype__
        elif isinstance(hint, TypeVar):
            hint = hint.__bound__ or Any
        else:
            return type(None) if hint is None else hint, constraints


def _substitute(hint: Any, scope: dict[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return scope.get(hint, hint)
    if scope and typing.get_origin(hint) and (parameters := getattr(hint, "__parameters__", ())):
        return hint[tuple(scope.get(parameter, parameter) for parameter in parameters)]
    return hint


def _scopes(cls: Any, args: abc.Sequence[Any]) -> dict[type, dict[Any, Any]]:
    """What the type variables stand for, in a generic class and in each of its bases."""
    scope = dict(zip(getattr(cls, "__parameters__", ()), args, strict=False))
    scopes: dict[type, dict[Any, Any]] = defaultdict(dict)
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if isinstance(origin := typing.get_origin(base) or base, type):
            scopes |= _scopes(origin, [_substitute(arg, scope) for arg in typing.get_args(base)])
    scopes[cls] = scope
    return scopes


def _is_record(cls: type) -> bool:
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return is_named_tuple or hasattr(cls, "__required_keys__") or field_names(cls) is not None


def _declared_fields(
    cls: Any, *, in_model: bool
) -> abc.Iterator[tuple[str, tuple[str, ...], Any, bool]]:
    """Each field's name, its names in JSON, its annotation, and whether it is required."""
    if is_pydantic(cls) and not cls.__pydantic_complete__:
        cls.model_rebuild(raise_errors=False)
    if in_model and hasattr(cls, "__pydantic_fields__"):
        for name, info in cls.__pydantic_fields__.items():
            keys = (name, *_aliases(info.validation_alias or info.alias))
            yield name, tuple(dict.fromkeys(keys)), info.annotation, info.is_required()
        return
    try:
        hints = typing.get_type_hints(cls, include_extras=True)
    except NameError:
        if not in_model:
            raise
        hints = {}  # pydantic also finds names among the locals of a function
    if attrs.has(cls):
        required = {field.name: field.default is attrs.NOTHING for field in attrs.fields(cls)}
    elif dataclasses.is_dataclass(cls):
        required = {
            field.name: field.default is field.default_factory is dataclasses.MISSING
            for field in dataclasses.fields(cls)
        }
    elif issubclass(cls, msgspec.Struct):
        for field in msgspec.structs.fields(cls):
            yield field.name, (field.encode_name,), hints.get(field.name, Any), field.required
        return
    elif issubclass(cls, tuple):
        named: Any = cls
        required = {name: name not in named._field_defaults for name in named._fields}
    else:
        required = {name: _is_required_key(cls, name, hint) for name, hint in hints.items()}
    for name, is_required in required.items():
        yield name, (name,), hints.get(name, Any), is_required


def _is_required_key(cls: Any, name: str, hint: Any) -> bool:
    # `__required_keys__` is wrong where annotations are strings.
    origin: Any = typing.get_origin(hint)
    is_listed = name in cls.__required_keys__
    return origin is typing.Required or (origin is not typing.NotRequired and is_listed)


def _aliases(alias: Any) -> list[str]:
    if hasattr(alias, "choices"):
        return [key for choice in alias.choices for key in _aliases(choice)]
    return [] if alias is None else [alias if isinstance(alias, str) else alias.path[0]]
