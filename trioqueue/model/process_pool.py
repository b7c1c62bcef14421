"""The limits of the child processes that run handlers with `runner="process"`."""

import re
from typing import Self

import attrs

from trioqueue.model.checks import check_int, check_known
from trioqueue.model.errors import ConfigurationError

_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.ASCII)
# Below this, the number was meant in some other unit.
_LEAST_MEMORY = 10**7


def _count(value: object, name: str) -> int | None:
    return None if value is None else check_int(value, f"ProcessPool's {name}", ConfigurationError)


def _bytes(value: object) -> int | None:
    if value is None:
        return None
    size = value
    if isinstance(value, str) and (match := _SIZE.fullmatch(value.strip().lower())):
        power = " kmgt".index(match[2] or " ")
        size = round(float(match[1]) * (1024 if match[3] else 1000) ** power)
    if not isinstance(size, int) or size < _LEAST_MEMORY:
        raise ConfigurationError(
            'ProcessPool\'s max_memory must be a size such as "500MB" or "2GiB", or a number of '
            f"bytes, and 10 MB at least; got {value!r}"
        )
    return size


def show_size(size: int) -> str:
    return f"{size / 10**6:,.0f} MB"


@attrs.frozen(init=False)
class ProcessPool:
    """The child processes of one worker, each of which runs one job at a time.

    `size` is the most that run at once, by default the cores that the worker may use. A child is
    replaced after `max_jobs` jobs. One whose resident memory, with that of its own subprocesses,
    passes `max_memory` is killed, and its attempt fails. That is a number of bytes, or a size such
    as `"500MB"` or `"2GiB"`.

    Raises `ConfigurationError` for a value that is out of range.
    """

    size: int | None
    max_jobs: int | None
    #: In bytes.
    max_memory: int | None

    def __init__(
        self,
        size: int | None = None,
        *,
        max_jobs: int | None = None,
        max_memory: int | str | None = None,
    ) -> None:
        self.__attrs_init__(_count(size, "size"), _count(max_jobs, "max_jobs"), _bytes(max_memory))

    @classmethod
    def _parse(cls, text: str) -> Self:
        """From a variable, such as `size=4, max_memory=500MB`."""
        options = {}
        for item in re.split(r",|\s+(?=\w+\s*=)", text.lower()):
            name, equals, value = (part.strip() for part in item.partition("="))
            if name and not equals:
                raise ValueError("write it as size=4,max_jobs=100,max_memory=500MB")
            if name:
                options[name] = int(value) if value.isdecimal() else value
        check_known(options, attrs.fields_dict(cls), "option", ValueError)
        return cls(**options)  # type: ignore[arg-type]
