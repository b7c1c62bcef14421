"""What makes two jobs the same one."""

import enum
import functools
import hashlib
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context, Decimal
from typing import Any
from uuid import UUID

import attrs
import msgspec

from trioqueue.model.checks import check_known
from trioqueue.model.codec import Codec, to_json
from trioqueue.model.durations import Duration, to_seconds
from trioqueue.model.errors import ConfigurationError, InvalidJob
from trioqueue.model.values import difference, field_names, is_pydantic, plain_scalar

_SPELT_ONE_WAY = frozenset({str, int, bool, type(None)})
_SEQUENCES = (list, tuple, deque)
_WRITTEN_BY_MSGSPEC = frozenset({UUID, date, time, timedelta, bytes})


def _fields(value: Iterable[str] | None) -> tuple[str, ...] | None:
    if isinstance(value, str):
        raise ConfigurationError(f"Unique's fields must be a list of names, such as [{value!r}]")
    return None if value is None else tuple(value)


def _period(value: Duration | None) -> float | None:
    if value is None:
        return None
    seconds = to_seconds(value, "Unique's period", ConfigurationError)
    if seconds < 0.001:
        raise ConfigurationError(f"Unique's period must be a millisecond or more, not {seconds} s")
    return seconds


@attrs.frozen
class Unique:
    """One waiting job for each value of the args, or of `fields`.

    With `running`, a job counts until it is finished. With `period`, there is one job for each
    UTC-aligned window of `run_at`, finished or not.
    """

    fields: tuple[str, ...] | None = attrs.field(default=None, converter=_fields)
    period: float | None = attrs.field(default=None, converter=_period)
    running: bool = False


def unique_key_function(unique: Unique, kind: str, fields: list[str]) -> Callable[[Any], str]:
    """From args to 32 hex digits, which are the same for args that are equal.

    Keys are stored, and releases run side by side. So whatever a key has come to cover since 0.1.0
    is added only for the args that have it, and the keys of all others are as they were.
    """
    if unique.fields is not None:
        check_known(unique.fields, fields, "unique field", ConfigurationError)
    names = sorted(set(fields if unique.fields is None else unique.fields))
    prefixed = hashlib.blake2b(to_json([kind, names]), digest_size=16)
    spellers: dict[type, _Speller] = {}

    def unique_key(args: Any) -> str:
        if (speller := spellers.get(type(args))) is None:
            speller = spellers[type(args)] = _Speller(type(args))
        digest, spelt = prefixed.copy(), []
        for name in names:
            value = getattr(args, name)
            spelt.append(value if type(value) in _SPELT_ONE_WAY else speller.spell(value))
        digest.update(to_json(spelt))
        if speller.is_model and (state := speller.model_state(args, names, unique.fields is None)):
            digest.update(to_json(state))
        if speller.is_ambiguous and (members := speller.members(args, names)):
            digest.update(to_json(members))
        return digest.hexdigest()

    return unique_key


class _Speller:
    """Spells the values inside one class so that those which are equal have the same JSON."""

    def __init__(self, cls: type) -> None:
        self._codec: Codec[Any] = Codec(cls, cls.__name__)
        form = self._codec.form
        self.is_model = is_pydantic(cls)
        self.is_ambiguous = form.is_ambiguous
        # The Structs that only their tags tell from another member of a union.
        self._tags = {
            one.cls: one.tag.form.choices
            for union in form.descendants
            if union.kind == "union"
            for one, other in itertools.permutations(union.parts, 2)
            if one.tag and other.tag and one.fields.keys() == other.fields.keys()
        }

    def spell(self, value: Any) -> Any:
        if type(value) in _SPELT_ONE_WAY:
            return value
        if isinstance(value, float):
            return int(value) if value.is_integer() else value
        if isinstance(value, Decimal):
            exact = Context(prec=len(value.as_tuple().digits) + 1)
            return value.normalize(exact) if value else Decimal(0)
        if isinstance(value, datetime):
            try:
                return value.astimezone(UTC)
            except OverflowError:  # as `datetime.max` does, west of Greenwich
                return value - datetime.fromtimestamp(0, UTC)
        if isinstance(value, time) and value.tzinfo and value.utcoffset() is None:
            return [value, str(value.tzinfo)]  # a time of day in a named zone is no instant
        if isinstance(value, _SEQUENCES):
            return [item if type(item) in _SPELT_ONE_WAY else self.spell(item) for item in value]
        if type(value) is dict or isinstance(value, Mapping):
            pairs = [(self.spell(key), self.spell(item)) for key, item in value.items()]
            if len(pairs) > 1:
                pairs.sort(key=lambda pair: to_json(pair[0]))
            return {"pairs": pairs}
        if isinstance(value, Set):
            return sorted(map(self.spell, value), key=to_json)
        if (names := field_names(cls := type(value))) is None:
            return self._spell_other(value)
        spelt = {name: self.spell(getattr(value, name)) for name in sorted(names)}
        if cls in self._tags:
            spelt["=tag"] = self._tags[cls]
        return spelt | self.model_state(value, names, True) if is_pydantic(cls) else spelt

    def _spell_other(self, value: Any) -> Any:
        if type(value) in _WRITTEN_BY_MSGSPEC or isinstance(value, enum.Enum):
            return value
        if value is msgspec.UNSET:
            return {"=unset": True}
        if (plain := plain_scalar(value)) is not value:
            return self.spell(plain) if isinstance(plain, float) else plain
        try:
            to_json(value)
        except TypeError:  # only pydantic can write it, as a URL or an IP address
            import pydantic_core

            return pydantic_core.to_jsonable_python(value, fallback=str)
        return value

    def model_state(self, model: Any, names: list[str], with_extras: bool) -> dict[str, Any]:
        """A pydantic model's extras, and the fields that were given what is also their default."""
        state: dict[str, Any] = {}
        if with_extras and model.__pydantic_extra__:
            state["=extras"] = self.spell(model.__pydantic_extra__)
        cls: Any = type(model)
        given = [
            name
            for name, default in _defaults(cls).items()
            if name in model.__pydantic_fields_set__
            and name in names
            and self._is_default(model, name, default)
        ]
        return state | {"=given": given} if given else state

    def _is_default(self, model: Any, name: str, default: Callable[..., Any]) -> bool:
        try:
            usual, value = default(model), vars(model)[name]
            if type(usual) in _SPELT_ONE_WAY and type(value) is type(usual):
                return bool(usual == value)
            return to_json(self.spell(usual)) == to_json(self.spell(value))
        except Exception:  # a default need not be a value that could be stored
            return False

    def members(self, args: Any, names: list[str]) -> dict[str, Any]:
        """The classes inside those fields whose JSON alone would be read as another member."""
        try:
            read = self._codec.decode(to_json(args))
        except InvalidJob:
            read = None
        return {
            name: self._classes(getattr(args, name))
            for name in names
            if difference(getattr(args, name), getattr(read, name, None), name)
        }

    def _classes(self, value: Any) -> Any:
        """The names of the classes inside a value, in the order in which `spell` has them."""
        inner: list[Any]
        if isinstance(value, Mapping):
            keys = sorted(value, key=lambda key: to_json(self.spell(key)))
            return [[self._classes(key), self._classes(value[key])] for key in keys]
        if isinstance(value, Set):
            inner = sorted(to_json([self.spell(item), self._classes(item)]) for item in value)
        elif isinstance(value, _SEQUENCES):
            inner = [self._classes(item) for item in value]
        else:
            names = sorted(field_names(type(value)) or ())
            inner = [self._classes(getattr(value, name)) for name in names]
        return ["int" if type(value) is float else type(value).__qualname__, inner]  # 1.0 is 1


@functools.lru_cache(maxsize=1024)
def _defaults(cls: Any) -> dict[str, Callable[[Any], Any]]:
    """From a model to each field's default, but for those that differ each time, as a new id."""
    found = {}
    for name, field in sorted(cls.model_fields.items()):
        default = functools.partial(_default, field)
        with suppress(Exception):  # a factory may need the other fields
            if field.is_required() or (field.default_factory and default(None) != default(None)):
                continue
        found[name] = default
    return dict(found)


def _default(field: Any, model: Any) -> Any:
    if field.default_factory is None:
        return field.default
    return field.get_default(
        call_default_factory=True, validated_data=getattr(model, "__dict__", None)
    )
