"""What makes two jobs the same one."""

import hashlib
import operator
from collections.abc import Callable, Iterable, Mapping, Set
from datetime import UTC, datetime
from decimal import Context, Decimal
from typing import Any

import attrs

from trioqueue.model.checks import check_known
from trioqueue.model.codec import to_json
from trioqueue.model.durations import Duration, to_seconds
from trioqueue.model.errors import ConfigurationError
from trioqueue.model.values import field_names

_SPELT_ONE_WAY = frozenset({str, int, bool, type(None)})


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
    """From args to 32 hex digits, which are the same for args that are equal."""
    if unique.fields is not None:
        check_known(unique.fields, fields, "unique field", ConfigurationError)
    names = sorted(set(fields if unique.fields is None else unique.fields))
    getters = [operator.attrgetter(name) for name in names]
    prefixed = hashlib.blake2b(to_json([kind, names]), digest_size=16)

    def unique_key(args: Any) -> str:
        digest = prefixed.copy()
        digest.update(to_json([_canonical(get(args)) for get in getters]))
        return digest.hexdigest()

    return unique_key


def _canonical(value: Any) -> Any:
    if type(value) in _SPELT_ONE_WAY:
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, Decimal):
        exact = Context(prec=len(value.as_tuple().digits) + 1)
        return value.normalize(exact) if value else Decimal(0)
    if isinstance(value, datetime):
        return value.astimezone(UTC)
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, Set):
        return sorted(map(_canonical, value), key=to_json)
    if isinstance(value, Mapping):
        pairs = [(_canonical(key), _canonical(item)) for key, item in value.items()]
        return {"pairs": sorted(pairs, key=lambda pair: to_json(pair[0]))}
    if (names := field_names(type(value))) is not None:
        return {name: _canonical(getattr(value, name)) for name in sorted(names)}
    return value
