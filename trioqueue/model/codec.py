"""JSON in and out. Typed values come back equal to what went in, or are refused by name."""

import dataclasses
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import PurePath
from typing import Any, Generic, NoReturn, TypeVar

import attrs
import msgspec
import msgspec.inspect

from trioqueue.model.errors import InvalidJob
from trioqueue.model.values import (
    MAX_DEPTH,
    difference,
    field_names,
    is_pydantic,
    leaves,
    scalar_fault,
)

T = TypeVar("T")


class _Unquoted(ValueError):
    """A reason that does not quote the value."""


def _dump_model(model: Any, only: str | None = None) -> str:
    # By name, because a field may have one alias for reading and another for writing.
    include = None if only is None else {only}
    return str(
        model.model_dump_json(include=include, by_alias=False, round_trip=True, warnings=False)
    )


def _encode_model(model: Any) -> msgspec.Raw:
    try:
        return msgspec.Raw(_dump_model(model))
    except ValueError:
        for name in field_names(type(model)) or ():
            try:
                _dump_model(model, name)
            except ValueError as error:
                remedy = "; for bytes, set ser_json_bytes and val_json_bytes to 'base64'"
                reason = f"{error}{remedy if 'utf-8' in str(error) else ''}"
                raise TypeError(f"{type(model).__name__}.{name}: {reason}") from None
        raise


def _decode_model(cls: Any, value: Any, **options: str) -> Any:
    try:
        return cls.model_validate_json(to_json(value), by_name=True, **options)
    except ValueError as error:
        # pydantic's own message quotes the input, and args must reach no log.
        faults = error.errors()  # type: ignore[attr-defined]
        # A field that has been removed must not break the jobs that are waiting.
        if not options and any(fault["type"] == "extra_forbidden" for fault in faults):
            return _decode_model(cls, value, extra="ignore")
        reasons = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults)
        raise _Unquoted("; ".join(reasons)) from None


def _encode_other(value: Any) -> Any:
    if is_pydantic(type(value)):
        return _encode_model(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def _decode_other(cls: Any, value: Any) -> Any:
    if is_pydantic(cls):
        return _decode_model(cls, value)
    if issubclass(cls, PurePath | str) and isinstance(value, str):
        return cls(value)
    return value  # msgspec reports the mismatch, with its path


_encoder = msgspec.json.Encoder(enc_hook=_encode_other)
to_json: Callable[[Any], bytes] = _encoder.encode
from_json: Callable[[bytes | str], Any] = msgspec.json.Decoder().decode


def _check_leaves(value: Any, field: str, *, each_encodes: bool = False) -> None:
    try:
        for path, leaf in leaves(value, field):
            if fault := scalar_fault(leaf):
                raise InvalidJob(f"{path} {fault}")
            if each_encodes:
                try:
                    to_json(leaf)
                except Exception as error:
                    raise InvalidJob(f"{path} cannot be stored: {error}; convert it") from None
    except ValueError as error:
        raise InvalidJob(str(error)) from None


def _encode(value: Any, field: str, max_bytes: int) -> bytes:
    try:
        encoded = to_json(value)
    except Exception as error:
        _check_leaves(value, field, each_encodes=True)
        raise InvalidJob(f"{field} cannot be stored: {error}") from None
    return _checked(encoded, value, field, max_bytes)


def _checked(encoded: bytes, value: Any, field: str, max_bytes: int) -> bytes:
    size = len(encoded)
    if size > max_bytes:
        raise InvalidJob(
            f"{field} takes {size:,} bytes as JSON, over the limit of {max_bytes:,}; store the "
            "data elsewhere and pass a reference, or raise max_payload_bytes"
        )
    maybe_deep = size > MAX_DEPTH and encoded.count(b"[") + encoded.count(b"{") > MAX_DEPTH
    if b"\\u0000" in encoded or (maybe_deep and _is_too_deep(encoded)):
        _check_leaves(value, field)
    return encoded


_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def _is_too_deep(encoded: bytes) -> bool:
    """Peels the innermost brackets off level by level: far quicker than walking the value."""
    unescaped = encoded.replace(b"\\\\", b"").replace(b'\\"', b"")
    brackets = b"".join(unescaped.translate(_BRACKETS, _NOT_STRUCTURE).split(b'"')[::2])
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


def encode_untyped(value: Any, field: str, max_bytes: int) -> bytes:
    """A result or metadata, which is read back as plain JSON."""
    encoded = _encode(value, field, max_bytes)
    # NaN is written as null, and a datetime with a colon inside a string.
    if b"null" in encoded or encoded.count(b":") > encoded.count(b'":') or b"NaN" in encoded:
        _check_leaves(value, field)
    return encoded


def check_encoded(encoded: object, field: str, max_bytes: int) -> bytes:
    """JSON that a plugin wrote, made compact."""
    try:
        value = from_json(encoded)  # type: ignore[arg-type]
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidJob(f"{field} must be JSON, as bytes: {error}") from None
    return _encode(value, field, max_bytes)


def _equality_is_enough(info: object, seen: set[int]) -> bool:
    """False where `==` would let a fault through: naive times, or fields that it skips."""
    if isinstance(info, tuple):
        return all(_equality_is_enough(part, seen) for part in info)
    if not isinstance(info, msgspec.inspect.Type | msgspec.inspect.Field) or id(info) in seen:
        return True
    seen.add(id(info))
    if isinstance(info, msgspec.inspect.DateTimeType | msgspec.inspect.CustomType):
        return False
    if isinstance(info, msgspec.inspect.DataclassType):
        cls = getattr(info.cls, "__origin__", info.cls)
        if attrs.has(cls):
            compared = all(field.eq and not field.eq_key for field in attrs.fields(cls))
        else:
            compared = all(field.compare for field in dataclasses.fields(cls))
        if not compared:
            return False
    return all(_equality_is_enough(part, seen) for part in msgspec.structs.astuple(info))


class Codec(Generic[T]):
    """Compiled on first use, so that annotations may name classes defined further down."""

    def __init__(self, cls: type[T], name: str) -> None:
        self._cls = cls
        self._name = name

    @cached_property
    def _decoder(self) -> msgspec.json.Decoder[T]:
        try:
            return msgspec.json.Decoder(self._cls, dec_hook=_decode_other)
        except (TypeError, NameError, NotImplementedError) as error:
            raise InvalidJob(
                f"{self._name} cannot be read from JSON; change its annotations: {error}"
            ) from None

    @cached_property
    def _trust_equality(self) -> bool:
        return _equality_is_enough(msgspec.inspect.type_info(self._cls), set())

    def encode(self, value: T, max_bytes: int) -> bytes:
        encoded = _encode(value, self._name, max_bytes)
        decoder = self._decoder
        try:
            received = decoder.decode(encoded)
        except Exception as error:
            _check_leaves(value, self._name)
            hint = "; a field whose name begins with _ is not stored" * ("field `_" in str(error))
            self._refuse(f"does not fit its annotations: {error}{hint}")
        if not (self._trust_equality and received == value):
            _check_leaves(value, self._name)
            if fault := difference(value, received, self._name):
                raise InvalidJob(fault)
        return encoded

    def encode_all(self, values: list[T], max_bytes: int) -> list[bytes]:
        """As `encode` on each in turn, but a batch with no fault in it is checked as a whole."""
        if len(values) > 1:
            with suppress(Exception):  # `encode` will name the fault
                if self._trust_equality and (lines := self._encode_lines(values, max_bytes)):
                    return lines
        return [self.encode(value, max_bytes) for value in values]

    def _encode_lines(self, values: list[T], max_bytes: int) -> list[bytes] | None:
        text = _encoder.encode_lines(values)
        lines = text.splitlines()
        if max(map(len, lines)) > min(MAX_DEPTH, max_bytes) or b"\\u0000" in text:
            for line, value in zip(lines, values, strict=True):
                _checked(line, value, self._name, max_bytes)
        is_sound = len(lines) == len(values) and self._decoder.decode_lines(text) == values
        return lines if is_sound else None

    def decode(self, encoded: bytes | str) -> T:
        decoder = self._decoder
        try:
            return decoder.decode(encoded)
        except Exception as error:
            self._refuse(f"no longer fits what was stored: {self._without_values(error)}")

    def _without_values(self, error: Exception) -> str:
        """This is logged, and a validator's message may quote what it refused."""
        raised = error.__cause__ if isinstance(error, msgspec.DecodeError) else error
        if raised is None or isinstance(raised, _Unquoted):
            return str(error)
        message = raised.args[0] if raised.args and isinstance(raised.args[0], str) else ""
        named = [name for name in field_names(self._cls) or () if f"'{name}'" in message]
        path = re.search(r" - at `\$[^`]*`$", str(error))
        checked = named[0] if named else "it"
        return f"checking {checked} raised {type(raised).__name__}{path[0] if path else ''}"

    def _refuse(self, problem: str) -> NoReturn:
        raise InvalidJob(f"{self._name} {problem.replace('`$', f'`{self._name}')}") from None
