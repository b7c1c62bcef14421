"""The JSON encoder, and what it does with the types that msgspec does not know."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import msgspec

from trioqueue.model.values import field_names, is_pydantic, plain_scalar


class Unquoted(ValueError):
    """A reason that does not quote the value."""


def _encode_scalar(value: Any) -> Any:
    if (plain := plain_scalar(value)) is value:
        raise TypeError(f"JSON cannot hold a {type(value).__name__}")
    return plain


def _dump_model(model: Any, only: str | None = None) -> str:
    # By name, because a field may have one alias for reading and another for writing.
    include = None if only is None else {only}
    return str(
        model.model_dump_json(
            include=include,
            by_alias=False,
            round_trip=True,
            warnings=False,
            fallback=_encode_scalar,
        )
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
        raise Unquoted("; ".join(reasons)) from None


def _encode_other(value: Any) -> Any:
    return _encode_model(value) if is_pydantic(type(value)) else _encode_scalar(value)


def decode_other(cls: Any, value: Any) -> Any:
    if is_pydantic(cls):
        return _decode_model(cls, value)
    if issubclass(cls, PurePath | str) and isinstance(value, str):
        return cls(value)
    if issubclass(cls, float) and type(value) in (int, float):
        return cls(value)
    if issubclass(cls, int) and type(value) is int:
        return cls(value)
    return value  # msgspec reports the mismatch, with its path


encoder = msgspec.json.Encoder(enc_hook=_encode_other)
to_json: Callable[[Any], bytes] = encoder.encode
from_json: Callable[[bytes | str], Any] = msgspec.json.Decoder().decode
