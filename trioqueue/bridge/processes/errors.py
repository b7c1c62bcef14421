"""Takes an exception from a child to its worker, with its class, causes and traceback."""

import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from types import FrameType, TracebackType
from typing import Any, NamedTuple

import attrs

from trioqueue.bridge.processes.values import name_in_parent, pickled, text_of, unpickled

_MOST_FRAMES = 100
_MOST_ERRORS = 100

_GET_FRAME = compile("frames.append(get())", "", "exec")


class Place(NamedTuple):
    """One frame of a stack in another process."""

    file: str
    line: int
    function: str


@attrs.frozen(kw_only=True)
class PackedError:
    """An exception, and all that it takes to make a stand-in if pickle cannot carry it."""

    whole: bytes | None
    module: str
    name: str
    text: str
    # Each pickled apart. Its own class is the first.
    classes: list[bytes | None]
    fields: dict[str, bytes | None]
    stack: list[Place]
    cause: PackedError | None
    context: PackedError | None
    hides_context: bool
    # Of an exception group.
    members: list[PackedError]


def pack_error(error: BaseException) -> PackedError:
    path: set[int] = set()
    budget = iter(range(_MOST_ERRORS))

    def follow(other: BaseException | None) -> PackedError | None:
        if other is None or id(other) in path or next(budget, None) is None:
            return None
        return pack(other)

    def pack(error: BaseException) -> PackedError:
        cls, members, text = type(error), [], text_of(error)
        path.add(id(error))
        if isinstance(error, BaseExceptionGroup):
            members, text = list(filter(None, map(follow, error.exceptions))), error.message
        frames = list(traceback.walk_tb(error.__traceback__))[-_MOST_FRAMES:]
        cause = follow(error.__cause__)
        packed = PackedError(
            whole=None if members else pickled(error),
            module=name_in_parent(cls.__module__),
            name=cls.__qualname__,
            text=text,
            classes=[pickled(base) for base in cls.__mro__ if issubclass(base, BaseException)],
            fields={name: pickled(value) for name, value in vars(error).items()},
            stack=[Place(f.f_code.co_filename, line or 0, f.f_code.co_name) for f, line in frames],
            cause=cause,
            context=cause if error.__context__ is error.__cause__ else follow(error.__context__),
            hides_context=error.__suppress_context__,
            members=members,
        )
        path.remove(id(error))
        return packed

    return pack(error)


def unpack_error(packed: PackedError) -> BaseException:
    error = unpickled(packed.whole)
    # Pickle calls the class with `args`, which an `__init__` of its own may take for other things.
    is_same = type(error).__qualname__ == packed.name and text_of(error) == packed.text
    if not (is_same and isinstance(error, BaseException)):
        error = _stand_in(packed)
    for name in packed.fields.keys() - vars(error).keys():  # a `__reduce__` may leave them out
        vars(error)[name] = unpickled(packed.fields[name])
    cause = packed.cause and unpack_error(packed.cause)
    is_cause = packed.context is packed.cause
    context = cause if is_cause else packed.context and unpack_error(packed.context)
    # Past the `__setattr__` of a frozen class.
    BaseException.__setattr__(error, "__cause__", cause)
    BaseException.__setattr__(error, "__context__", context)
    BaseException.__setattr__(error, "__suppress_context__", packed.hides_context)
    return BaseException.with_traceback(error, as_traceback(packed.stack))


def _stand_in(packed: PackedError) -> BaseException:
    """With its name, its text and the fields that could cross, and of its nearest known class."""
    members = list(map(unpack_error, packed.members))
    args = (packed.text, members) if members else (packed.text,)
    own = {"__module__": packed.module, "__qualname__": packed.name}
    own |= {} if members else {"__str__": lambda _: packed.text}  # type: ignore[dict-item]
    for base in filter(None, map(unpickled, packed.classes)):
        with suppress(Exception):  # it is final, or its `__new__` wants other arguments
            is_own_class = base.__qualname__ == packed.name
            error: BaseException = base.__new__(base, *args)
            error.args = args
            _fill(error, packed)
            if not (is_own_class and (members or text_of(error) == packed.text)):
                cls: Any = type(packed.name.rpartition(".")[2], (base,), own)
                error = _fill(cls.__new__(cls, *args), packed)
            return error
    return BaseException(packed.text)


def _fill(error: BaseException, packed: PackedError) -> BaseException:
    vars(error).update({name: unpickled(value) for name, value in packed.fields.items()})
    return error


def as_traceback(stack: Sequence[Place]) -> TracebackType | None:
    """A real one, so that logs and error trackers show it as they would any other."""
    entry = None
    for place in reversed(stack):
        # With no instruction to point at, Python shows the line and underlines nothing.
        entry = TracebackType(entry, _frame_at(place), -1, place.line)
    return entry


def _frame_at(place: Place) -> FrameType:
    frames: list[FrameType] = []
    code = _GET_FRAME.replace(
        co_filename=place.file,
        co_firstlineno=place.line,
        co_name=place.function,
        co_qualname=place.function,
    )
    exec(code, {"frames": frames, "get": sys._getframe}, {})
    return frames.pop()
