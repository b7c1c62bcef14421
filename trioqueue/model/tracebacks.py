"""Describes and logs users' exceptions, even one whose own attributes raise when it is shown."""

import contextlib
import logging
import os
import traceback
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType

import trio

from trioqueue.model.checks import make_storable
from trioqueue.model.errors import sole_leaf

logger = logging.getLogger("trioqueue")

MAX_MESSAGE = 2_000
MAX_TRACEBACK = 12_000

_PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"
_PLUMBING = _PACKAGE, f"{Path(trio.__file__).parent}{os.sep}", contextlib.__file__
# Python suggests a name for these, or quotes a line, which takes more than their frames' places.
_SPECIAL = NameError, AttributeError, ImportError, SyntaxError, BaseExceptionGroup
_MOST_REMEMBERED = 256
_formatted: dict[tuple[tuple[CodeType, str, int], ...], str] = {}


def log_error(
    error: BaseException | None, message: str, *args: object, level: int = logging.ERROR
) -> None:
    try:
        logger.log(level, message, *args, exc_info=error, stacklevel=2)
    except Exception:
        logger.log(level, f"{message}: %s", *args, _name_only(error), stacklevel=2)


def describe(error: BaseException) -> tuple[str, str]:
    """A message and a traceback, of bounded length, that PostgreSQL can store."""
    try:
        if error.__cause__ is error.__context__ is None and not isinstance(error, _SPECIAL):
            message = "".join(traceback.format_exception_only(error))
            trace = _format_frames(error) + message
        else:
            summary = traceback.TracebackException.from_exception(error, limit=-100, compact=True)
            leaf = sole_leaf(error)
            lines = traceback.format_exception_only(leaf) if leaf is not error else None
            message = "".join(lines or summary.format_exception_only())
            trace = "".join(summary.format())
    except BaseException:  # plain code, so never a cancellation
        message = _name_only(error)
        trace = "".join(traceback.format_tb(error.__traceback__, -100)) + message
    return _shorten(message.strip(), MAX_MESSAGE), _shorten(trace, MAX_TRACEBACK)


def _format_frames(error: BaseException) -> str:
    """Remembered, since it is slow, and when many jobs fail they do so in the same place."""
    places, entry = [], error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        places.append((code, code.co_filename, entry.tb_lasti))
        entry = entry.tb_next
    if not places:
        return ""
    if (text := _formatted.get(key := tuple(places[-100:]))) is None:
        if len(_formatted) >= _MOST_REMEMBERED:
            _formatted.clear()
        frames = traceback.format_tb(error.__traceback__, -100)
        text = _formatted[key] = "".join(["Traceback (most recent call last):\n", *frames])
    return text


def start_at_users_code(error: BaseException) -> None:
    """Drops the frames that led to it, which tell a reader nothing and are slow to format."""
    with suppress(Exception):  # its own attributes may raise
        entry, cause = error.__traceback__, error.__cause__
        while entry is not None and entry.tb_frame.f_code.co_filename.startswith(_PLUMBING):
            entry = entry.tb_next
        # A timeout's cause is the cancellation, which shows where the handler was waiting.
        is_timeout = cause is not None and not isinstance(cause, Exception)
        if entry is not None or is_timeout:
            error.with_traceback(entry)
        if cause is not None and is_timeout:
            start_at_users_code(cause)
        for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
            start_at_users_code(member)


def related_errors(error: BaseException) -> Iterator[BaseException]:
    """Itself, its causes and the members of its groups, each once."""
    errors, seen = [error], set()
    while errors:
        if id(error := errors.pop()) in seen:
            continue
        seen.add(id(error))
        with suppress(Exception):  # its own attributes may raise
            errors += [other for other in (error.__cause__, error.__context__) if other is not None]
            errors += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        yield error


def free_frames(error: BaseException) -> None:
    """Drops the local variables that its tracebacks hold, which cycles would keep alive."""
    for each in related_errors(error):
        with suppress(Exception):  # its own attributes may raise
            for frame, _ in traceback.walk_tb(each.__traceback__):
                with suppress(RuntimeError):  # it has not finished
                    frame.clear()


def _name_only(error: BaseException | None) -> str:
    return f"{type(error).__name__}, which cannot be shown"


def _shorten(text: str, longest: int) -> str:
    if len(text) > longest:
        text = f"{text[: longest // 2]} [...] {text[-longest // 2 :]}"
    return make_storable(text)
