"""The options of an insert: as callers give them, and checked, as the database takes them."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from enum import Enum
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, TypedDict, Unpack
from uuid import UUID

import msgspec

from trioqueue.model import celery
from trioqueue.model.checks import (
    MAX_INT,
    check_id,
    check_int,
    check_keywords,
    check_name,
    check_text,
    is_storable,
)
from trioqueue.model.codec import encode_all_untyped, encode_untyped
from trioqueue.model.durations import Duration, to_seconds
from trioqueue.model.errors import InvalidJob
from trioqueue.model.job_args import JobArgs
from trioqueue.model.values import plain_scalar

MAX_TAGS = 100
MAX_TAG_LENGTH = 255
MAX_DEPENDENCIES = 1_000_000
MAX_METADATA_BYTES = 2**20

Key = str | int | UUID


class InsertOptions(TypedDict, total=False):
    """What an insert may override. `None` leaves the kind's choice in place."""

    delay: Duration | None
    run_at: datetime | None
    queue: str | None
    priority: int | None
    max_attempts: int | None
    tags: Iterable[str] | None
    metadata: Mapping[str, Any] | None
    key: Key | None
    after: Iterable[int | Inserted] | None


class Insert:
    """One job of an `insert_many` with options of its own, which win over the call's."""

    __slots__ = ("args", "options")

    def __init__(self, args: JobArgs, **options: Unpack[InsertOptions]) -> None:
        self.args = args
        self.options = options


# Not attrs: a bulk insert makes one for each job, and these take a quarter of the time.
class Inserted[Result = Any](msgspec.Struct, gc=False):
    """The answer to an insert. If a plugin skipped it, `id` is 0, which no job has."""

    id: int
    duplicate: bool = False
    skipped: bool = False

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            return celery.missing(self, name, celery.OF_A_RESULT, "inserted")


class Options(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Checked options, named as the job's columns are, but for those that `new_jobs` reads."""

    kind: str
    queue: str
    priority: int
    max_attempts: int
    delay: float | None = None
    run_at: datetime | None = None
    tags: tuple[str, ...] | None = None
    metadata: str | None = None
    key: str | None = None
    after: tuple[int, ...] | None = None
    unique_period: float | None = None
    unique_running: bool | None = None
    args_version: int | None = None
    args_hints: str | None = None


def _run_at(value: object, field: str, error: type[Exception]) -> datetime:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise error(
            f"{field} must be a datetime with a time zone, such as datetime.now(UTC), not {value!r}"
        )
    if not 1970 <= value.year < 9999:
        raise error(f"{field} must lie in the years 1970 to 9998, not {value.year}")
    return value.astimezone(UTC)


def _priority(value: object, field: str, error: type[Exception]) -> int:
    return check_int(value, field, error, low=-MAX_INT)


def _tags(value: object, field: str, error: type[Exception]) -> tuple[str, ...] | None:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise error(f"{field} must be a list of strings, not a {type(value).__name__}")
    tags = tuple(check_text(tag, f"each of {field}", error, MAX_TAG_LENGTH) for tag in value)
    if len(tags) > MAX_TAGS:
        raise error(f"{field} holds {len(tags)} tags; keep to {MAX_TAGS}")
    return tags or None


def _metadata(value: object, field: str, error: type[Exception]) -> str | None:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise error(f"{field} must be a dict with string keys")
    return encode_untyped(dict(value), field, MAX_METADATA_BYTES).decode() if value else None


def check_key(value: object, field: str, error: type[Exception]) -> str:
    if isinstance(value, Enum):
        value = value.value
    if type(value) is not str:
        value = plain_scalar(value)
    if isinstance(value, int | UUID) and not isinstance(value, bool):
        value = str(value)
    return str.__str__(check_text(value, field, error))


def _after(value: object, field: str, error: type[Exception]) -> tuple[int, ...] | None:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise error(f"{field} must be a list of job ids, not a {type(value).__name__}")
    ids = (item.id if isinstance(item, Inserted) else item for item in value)
    after = tuple(dict.fromkeys(check_id(id, f"each of {field}") for id in ids))
    if len(after) > MAX_DEPENDENCIES:
        raise error(
            f"{field} holds {len(after):,} jobs; gather them {MAX_DEPENDENCIES:,} at a time"
        )
    return after or None


_CHECKS: dict[str, Callable[[object, str, type[Exception]], object]] = {
    "delay": to_seconds,
    "run_at": _run_at,
    "queue": check_name,
    "priority": _priority,
    "max_attempts": check_int,
    "tags": _tags,
    "metadata": _metadata,
    "key": check_key,
    "after": _after,
}


def check_options(
    options: Mapping[str, object], error: type[Exception] = InvalidJob
) -> dict[str, Any]:
    """The fields of `Options` that `options` replaces."""
    check_keywords(options, _CHECKS, "option", error)
    checked = {
        name: _CHECKS[name](value, name, error)
        for name, value in options.items()
        if value is not None
    }
    if "delay" in checked and "run_at" in checked:
        raise error("give delay or run_at, not both")
    if "delay" in checked or "run_at" in checked:
        return {"delay": None, "run_at": None} | checked
    return checked


def merge_each(shared: Options, own: list[Mapping[str, object]]) -> list[Options] | None:
    """`shared` with each job's own options, which are checked a column at a time.

    `None` if they must go through `check_options` one by one, which also names any fault.
    """
    names = set(chain.from_iterable(own))
    timings = {
        name for name in ("delay", "run_at") if name in names or getattr(shared, name) is not None
    }
    # `after` may be an iterator, which can be read only once.
    if not names <= _CHECKS.keys() or "after" in names or len(timings) > 1:
        return None
    columns: dict[str, Iterable[Any]] = {
        name: repeat(value, len(own)) for name, value in msgspec.structs.asdict(shared).items()
    }
    for name in names:
        column = [options.get(name) for options in own]
        given = [value for value in column if value is not None]
        try:
            checked = _check_column(name, given)
        except Exception:
            checked = None
        if checked is None:
            return None
        if len(given) < len(column):
            rest, usual = iter(checked), getattr(shared, name)
            checked = [usual if value is None else next(rest) for value in column]
        columns[name] = checked
    return list(map(Options, *columns.values(), strict=True))


def _check_column(name: str, values: list[Any]) -> list[Any] | None:
    if name == "tags":
        return [tuple(tags) or None for tags in values] if _are_plain_tags(values) else None
    if name == "metadata" and _are_all(values, dict) and _are_all(chain(*values), str):
        encoded = encode_all_untyped(values, name, MAX_METADATA_BYTES)
        return [None if text == "{}" else text for text in encoded]
    return [_CHECKS[name](value, name, InvalidJob) for value in values]


def _are_plain_tags(lists: list[Any]) -> bool:
    if (
        not _are_all(lists, list, tuple, set, frozenset)
        or max(map(len, lists), default=0) > MAX_TAGS
    ):
        return False
    tags = list(chain(*lists))
    if not _are_all(tags, str) or not all(tags):
        return False
    return max(map(len, tags), default=0) <= MAX_TAG_LENGTH and is_storable("".join(tags))


def _are_all(values: Iterable[object], *classes: type) -> bool:
    return set(map(type, values)).issubset(classes)
