"""Lengths of time, as callers pass them and as people type them."""

import math
import re
from datetime import timedelta

#: Seconds, or a `timedelta`.
Duration = float | timedelta

# Far above real use, and keeps every due time inside what `datetime` can hold.
MAX_SECONDS = 100 * 365 * 86400

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_TEXT = re.compile(r"(\d+\.?\d*|\.\d+)\s*(ms|s|m|h|d)?", re.ASCII | re.IGNORECASE)


def to_seconds(value: object, name: str, error: type[Exception], *, zero: bool = True) -> float:
    """`value` in seconds; raises `error`, naming `name`, unless it is a sensible duration."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise error(f"{name} must be a number of seconds or a timedelta, not {value!r}")
    if not 0 <= value <= MAX_SECONDS or (value == 0 and not zero):
        lowest = "zero or more" if zero else "above zero"
        raise error(f"{name} must be {lowest} and at most 100 years, not {value!r} s")
    return float(value)


def parse_duration(text: str) -> float:
    """Seconds from `30`, `500ms`, `30s`, `2m`, `24h`, `7d` or `forever`."""
    if text.lower() == "forever":
        return math.inf
    match = _TEXT.fullmatch(text)
    if match is None:
        raise ValueError("write a duration such as 30, 500ms, 30s, 2m, 24h or 7d")
    return float(match[1]) * _UNITS[(match[2] or "s").lower()]
