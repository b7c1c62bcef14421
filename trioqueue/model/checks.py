"""Checks on names and numbers. Each raises the caller's `error`, naming the field."""

import difflib
import re
import reprlib
from collections.abc import Collection, Iterable

from trioqueue.model import celery
from trioqueue.model.errors import InvalidJob

MAX_INT = 2**31 - 1

# The database checks the same pattern, for inserts from plain SQL.
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:/-]{0,127}")


def check_name(value: object, field: str, error: type[Exception]) -> str:
    if not isinstance(value, str) or not _NAME.fullmatch(value):
        raise error(
            f"{field} must be 1 to 128 letters, digits or any of _ . : / -, and start with a "
            f"letter, a digit or _; got {reprlib.repr(value)}"
        )
    return value


def check_stored_name(value: object, field: str, error: type[Exception]) -> str:
    """A name as `check_name` takes it, or that of a subscription's queue: `welcome@signups`."""
    if isinstance(value, str) and all(map(_NAME.fullmatch, value.split("@", 1))):
        return value
    return check_name(value, field, error)


def check_id(value: object, field: str = "a job's id") -> int:
    return check_int(value, field, InvalidJob, low=0, high=2**63 - 1)


def check_int(
    value: object, field: str, error: type[Exception], low: int = 1, high: int = MAX_INT
) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not low <= value <= high:
        raise error(
            f"{field} must be a whole number from {low} to {high}, not {reprlib.repr(value)}"
        )
    return value


def check_text(value: object, field: str, error: type[Exception], longest: int = 255) -> str:
    """A short, non-empty string that PostgreSQL can store."""
    if not isinstance(value, str) or not 0 < len(value) <= longest:
        raise error(
            f"{field} must be a string of 1 to {longest} characters, not {reprlib.repr(value)}"
        )
    if not is_storable(value):
        raise error(f"{field} holds NUL or a lone surrogate, which PostgreSQL cannot store")
    return value


_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def is_storable(text: str) -> bool:
    return not _UNSTORABLE.search(text)


def make_storable(text: str) -> str:
    """`text` with what PostgreSQL cannot store written as Python escapes."""
    return _UNSTORABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def suggest(word: str, known: Collection[str]) -> str:
    """The remedy for a misspelt `word`."""
    if not known:
        return "there are none"
    close = difflib.get_close_matches(word, known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(sorted(known))}"


def check_known(
    names: Iterable[str], known: Collection[str], what: str, error: type[Exception]
) -> None:
    for name in names:
        if name not in known:
            raise error(f"unknown {what} {name!r}: {suggest(name, known)}")


def check_keywords(
    names: Iterable[str], known: Collection[str], what: str, error: type[Exception]
) -> None:
    """`check_known` for options and settings, where a name may be Celery's."""
    for name in names:
        if name not in known:
            if name in celery.OPTIONS:
                raise error(f"{name}= is Celery's; {celery.OPTIONS[name]}")
            check_known([name], known, what, error)
