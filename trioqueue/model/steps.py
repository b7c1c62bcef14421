"""How the result of a step is stored, so that a later attempt gets the same value."""

import functools
import inspect
import typing
from collections.abc import Awaitable, Callable, Coroutine
from datetime import UTC, datetime
from typing import Any

import attrs

from trioqueue.model.codec import Codec
from trioqueue.model.errors import InvalidJob
from trioqueue.model.signatures import annotations_of


@attrs.frozen
class StepRecord:
    """A finished step. `result` is plain JSON."""

    name: str
    result: Any
    finished_at: datetime


@attrs.frozen
class StoredStep:
    """A finished step, with its result as JSON text."""

    name: str
    result: str
    hints: str | None = None
    finished_at: datetime = attrs.Factory(lambda: datetime.now(UTC))


def result_codec(function: Callable[..., Any], step: str) -> Codec[Any]:
    """By the function's return annotation; without one, the result must be plain JSON."""
    return codec_of(return_annotation(function, f"step {step!r}"))


def return_annotation(function: Callable[..., Any], called: str) -> Any:
    """What calling it gives, once that is awaited. `Any` if it does not say."""
    while isinstance(function, functools.partial):
        function = function.func
    if isinstance(function, type):
        return function
    annotation = annotations_of(function).get("return", Any)
    try:
        if annotation is not Any:
            # Only this one: the others may name what is imported for type checkers alone.
            holder = lambda: None  # noqa: E731
            holder.__annotations__ = {"return": annotation}
            names = getattr(inspect.unwrap(function), "__globals__", {})
            annotation = typing.get_type_hints(holder, names)["return"]
    except NameError as error:
        raise InvalidJob(
            f"the return annotation of {called} cannot be read: {error}; define that name at "
            "the top level of its module"
        ) from None
    if typing.get_origin(annotation) in (Awaitable, Coroutine):
        return typing.get_args(annotation)[-1]
    return annotation


def codec_of(annotation: Any) -> Codec[Any]:
    try:
        return _codec(annotation)
    except TypeError:  # what `Annotated` holds need not be hashable
        return Codec(annotation, "result")


@functools.lru_cache(maxsize=256)
def _codec(annotation: Any) -> Codec[Any]:
    return Codec(annotation, "result")
