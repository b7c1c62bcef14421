"""JSON in and out. Typed values come back equal to what went in, or are refused by name."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import repeat
from typing import Any, NoReturn, cast

import msgspec

from trioqueue.model.args.exactness import Signature, signature_function
from trioqueue.model.args.forms import Form, form_of
from trioqueue.model.args.hints import describe, may_need_hints, parse_hints, restore
from trioqueue.model.args.jsonio import Unquoted, decode_other, encoder
from trioqueue.model.args.jsonio import from_json as from_json
from trioqueue.model.args.jsonio import to_json as to_json
from trioqueue.model.args.shortcuts import equality_checks_all, equality_checks_exact, survives_json
from trioqueue.model.args.unions import check_readable, read
from trioqueue.model.errors import InvalidJob
from trioqueue.model.values import (
    MAX_DEPTH,
    difference,
    field_names,
    leaves,
    scalar_fault,
)

# Bounds on the hints that one codec remembers.
_MOST_SIGNATURES = 1024
_LONGEST_SIGNATURE = 256

_QUOTED_CHOICE = re.compile(r"^(Invalid (?:enum )?value) .*?(?= - at `\$[^`]*`$|$)", re.DOTALL)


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
    if _may_hide_fault(encoded):
        _check_leaves(value, field)
    return encoded


def encode_all_untyped(values: list[Any], field: str, max_bytes: int) -> list[str]:
    """As `encode_untyped` on each, as text, but a batch with no fault is checked as a whole."""
    with suppress(Exception):  # `encode_untyped` will name the fault
        text = encoder.encode_lines(values)
        lines = text.decode().split("\n")[:-1]
        is_small = len(text) <= max_bytes and max(map(len, lines)) <= 2 * MAX_DEPTH
        if is_small and len(lines) == len(values) and not _may_hide_fault(text):
            return lines
    return [encode_untyped(value, field, max_bytes).decode() for value in values]


def _may_hide_fault(text: bytes) -> bool:
    # NaN is written as null, and a datetime with a colon inside a string.
    is_odd = b"null" in text or b"NaN" in text or b"\\u0000" in text
    return is_odd or text.count(b":") > text.count(b'":')


def check_encoded(encoded: object, field: str, max_bytes: int) -> bytes:
    """JSON that a plugin wrote, made compact."""
    try:
        value = from_json(encoded)  # type: ignore[arg-type]
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidJob(f"{field} must be JSON, as bytes: {error}") from None
    return _encode(value, field, max_bytes)


class Codec[T]:
    """Writes the values of one class as JSON, checks that they will arrive, and reads them.

    It is compiled on first use, so that annotations may name classes defined further down.
    """

    def __init__(self, cls: type[T], name: str) -> None:
        self._cls = cls
        self._name = name
        self._known_hints: dict[Signature, str | None] = {}

    @cached_property
    def form(self) -> Form:
        try:
            return form_of(self._cls)
        except (TypeError, NameError) as error:
            if self._decoder is None:
                self._refuse_annotations(error)
            return form_of(Any)  # msgspec finds names in more places than `typing` does

    @cached_property
    def _decoder(self) -> msgspec.json.Decoder[T] | None:
        """`None` if there is a union, or a recursive alias, that msgspec cannot read."""
        try:
            try:
                return msgspec.json.Decoder(self._cls, dec_hook=decode_other)
            except TypeError, RecursionError:
                check_readable(form_of(self._cls))
                return None
        except (TypeError, NameError, NotImplementedError) as error:
            self._refuse_annotations(error)

    @cached_property
    def _signature(self) -> Callable[[Any], Signature | None]:
        return signature_function(self.form)

    @cached_property
    def _trust_equality(self) -> bool:
        return self._decoder is not None and equality_checks_all(self._cls)

    @cached_property
    def _trust_exact_equality(self) -> bool:
        if self._decoder is None or self.form.kind == "any":  # its annotations may be unknown
            return self._trust_equality
        return self._trust_equality or equality_checks_exact(self.form)

    @cached_property
    def _trust_types(self) -> bool:
        """Whether a value of exactly the annotated types need not be read back to check it."""
        return self._decoder is not None and survives_json(self.form)

    @cached_property
    def may_need_hints(self) -> bool:
        """False if `hints` is always `None`. Even a `str` field may hold an enum's member."""
        return may_need_hints(self.form)

    def hints(self, value: T) -> str | None:
        """What `decode` needs besides the JSON of a value that `encode` has accepted."""
        return self._hints(value, self._signature(value))

    def _hints(self, value: T, signature: Signature | None) -> str | None:
        if signature == ():
            return None
        if signature is None or len(signature) > _LONGEST_SIGNATURE:
            return self._describe(value)
        try:
            return self._known_hints[signature]
        except KeyError:
            if len(self._known_hints) >= _MOST_SIGNATURES:
                self._known_hints.clear()
            hints = self._known_hints[signature] = self._describe(value)
            return hints

    def _describe(self, value: T) -> str | None:
        hint = describe(self.form, value)
        return to_json(hint).decode() if hint else None

    def encode(self, value: T, max_bytes: int) -> bytes:
        return self._encode_one(value, self._signature(value), max_bytes)

    def encode_all(self, values: list[T], max_bytes: int) -> tuple[list[bytes], list[str | None]]:
        """As `encode` and `hints` on each, but a batch with no fault is checked as a whole."""
        if len(values) == 1:
            signature = self._signature(value := values[0])
            return [self._encode_one(value, signature, max_bytes)], [self._hints(value, signature)]
        signatures = list(map(self._signature, values))
        lines = None
        with suppress(Exception):  # `_encode_one` will name the fault
            lines = self._encode_lines(values, None not in signatures, max_bytes)
        lines = lines or list(map(self._encode_one, values, signatures, repeat(max_bytes)))
        if signatures.count(()) == len(values):
            return lines, [None] * len(values)
        return lines, list(map(self._hints, values, signatures, strict=True))

    def _encode_one(self, value: T, signature: Signature | None, max_bytes: int) -> bytes:
        encoded = _encode(value, self._name, max_bytes)
        is_exact = signature is not None
        if is_exact and self._trust_types:
            return encoded
        trust_equality = self._trust_exact_equality if is_exact else self._trust_equality
        try:
            self._check_arrival(value, encoded, None, trust_equality)
        except InvalidJob:
            _check_leaves(value, self._name)
            if (hints := self._describe(value)) is None:
                raise
            self._check_arrival(value, encoded, hints, trust_equality)
        return encoded

    def _check_arrival(
        self, value: T, encoded: bytes, hints: str | None, trust_equality: bool
    ) -> None:
        try:
            received = self._decode(encoded, hints)
        except Exception as error:
            hint = "; a field whose name begins with _ is not stored" * ("field `_" in str(error))
            self._refuse(f"does not fit its annotations: {error}{hint}")
        if not (trust_equality and received == value):
            _check_leaves(value, self._name)
            if fault := difference(value, received, self._name):
                raise InvalidJob(fault) from None

    def _encode_lines(self, values: list[T], are_exact: bool, max_bytes: int) -> list[bytes] | None:
        """`None` if they must be checked one by one."""
        is_trusted = are_exact and self._trust_types
        trust_equality = self._trust_exact_equality if are_exact else self._trust_equality
        if self._decoder is None or not (is_trusted or trust_equality):
            return None
        text = encoder.encode_lines(values)
        lines = text.splitlines()
        # What is trusted is no deeper than its annotations.
        safe_size = max_bytes if is_trusted else min(MAX_DEPTH, max_bytes)
        if max(map(len, lines)) > safe_size or b"\\u0000" in text:
            for line, value in zip(lines, values, strict=True):
                _checked(line, value, self._name, max_bytes)
        if len(lines) != len(values):
            return None
        return lines if is_trusted or self._decoder.decode_lines(text) == values else None

    def decode(self, encoded: bytes | str, hints: str | None = None) -> T:
        """Hints that no longer apply are ignored."""
        decoder = self._decoder
        try:
            if hints is None and decoder is not None:
                return decoder.decode(encoded)
            return self._decode(encoded, hints)
        except Exception as error:
            self._refuse(f"no longer fits what was stored: {self._without_values(error)}")

    def _decode(self, encoded: bytes | str, hints: str | None) -> T:
        decoder = self._decoder
        if hints is None and decoder is not None:
            return decoder.decode(encoded)
        form, hint = self.form, parse_hints(hints)
        data = from_json(encoded) if decoder is None or form.is_ambiguous else None
        value: T = read(form, data, hint) if decoder is None else decoder.decode(encoded)
        return cast("T", restore(form, value, hint, data, is_shared=False))

    def _without_values(self, error: Exception) -> str:
        """This is logged, and a validator's message may quote what it refused."""
        raised = error.__cause__ if isinstance(error, msgspec.DecodeError) else error
        if raised is None or isinstance(raised, Unquoted):
            return _QUOTED_CHOICE.sub(r"\1", str(error))
        message = raised.args[0] if raised.args and isinstance(raised.args[0], str) else ""
        named = [name for name in field_names(self._cls) or () if f"'{name}'" in message]
        path = re.search(r" - at `\$[^`]*`$", str(error))
        checked = named[0] if named else "it"
        return f"checking {checked} raised {type(raised).__name__}{path[0] if path else ''}"

    def _refuse(self, problem: str) -> NoReturn:
        raise InvalidJob(f"{self._name} {problem.replace('`$', f'`{self._name}')}") from None

    def _refuse_annotations(self, error: Exception) -> NoReturn:
        raise InvalidJob(
            f"{self._name} cannot be read from JSON; change its annotations: {error}"
        ) from None
