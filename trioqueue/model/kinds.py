"""A kind of job: its class, and the options that it was declared with."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import attrs

from trioqueue.model.checks import check_known
from trioqueue.model.codec import Codec
from trioqueue.model.errors import ConfigurationError, InvalidJob
from trioqueue.model.job_args import Call
from trioqueue.model.options import Key
from trioqueue.model.retry import RetryPolicy
from trioqueue.model.shapes import Shape, shape_of
from trioqueue.model.values import field_names

# Where a marked class, or an `@app.function`, keeps its `Kind`.
KIND_ATTRIBUTE = "__trioqueue_kind__"

KeySource = str | Callable[[Any], Key | None]


@attrs.frozen(eq=False, kw_only=True)
class Kind:
    """A kind of job, a topic's side of its messages, or one subscription's deliveries."""

    name: str
    cls: type
    codec: Codec[Any]
    # The checked insert options that it sets; the app supplies the rest.
    options: dict[str, Any]
    timeout: float | None = None
    retry: RetryPolicy | None = None
    # None retries every error.
    retry_on: tuple[type[BaseException], ...] | None = None
    key: Callable[[Any], Key | None] | None = None
    # Checked when an app takes the kind on.
    plugins: tuple[Any, ...] = ()
    aliases: tuple[str, ...] = ()
    ignored_fields: frozenset[str] = frozenset()
    unique_key: Callable[[Any], str] | None = None
    is_topic: bool = False

    @property
    def queue(self) -> str:
        queue: str = self.options["queue"]
        return queue

    @functools.cached_property
    def shape(self) -> Shape | None:
        """None for an untyped kind, or for a class whose every use will say what is wrong."""
        try:
            # By the topic's name for a subscription, so that it is the same as the publisher's.
            return None if self.cls is dict else shape_of(self.name.rpartition("@")[2], self.cls)
        except InvalidJob:
            return None

    @functools.cached_property
    def version(self) -> int | None:
        """What its jobs are stamped with, to tell which version of the class inserted them."""
        return None if self.shape is None else self.shape.version


def fields_of(cls: object, user: str) -> list[str]:
    if not isinstance(cls, type) or (fields := field_names(cls)) is None:
        raise ConfigurationError(
            f"{user} needs an attrs class, a dataclass or a pydantic model, not {cls!r}; "
            "@attrs.frozen goes directly above the class"
        )
    return fields


def check_retry(retry: RetryPolicy | None) -> RetryPolicy | None:
    if retry is not None and not callable(retry):
        raise ConfigurationError(
            f"retry must be a function from the job to a delay, such as lambda job: {retry!r}"
        )
    return retry


def key_function(key: KeySource | None, fields: list[str]) -> Callable[[Any], Key | None] | None:
    if isinstance(key, str):
        check_known([key], fields, "key field", ConfigurationError)
        return operator.attrgetter(key)
    if key is not None and not callable(key):
        raise ConfigurationError(f"key must be a field's name or a function, not {key!r}")
    return key


def kind_of(cls: object, error: type[Exception]) -> Kind:
    """Of a marked class, or of an `@app.function`."""
    # Not inherited: a subclass's own fields would be lost on the way.
    kind: Kind | None = getattr(cls, "__dict__", {}).get(KIND_ATTRIBUTE)
    if kind is None:
        name = getattr(cls, "__name__", cls)
        raise error(
            f'{name} is not a kind of job; mark its class with @trioqueue.job("name"), or for an '
            "@app.function, pass what its .args(...) gives"
        )
    return kind


def refuse_a_kind(args: object, error: type[Exception]) -> None:
    """Raises if `args` is a class or an `@app.function`, where the args of one job belong."""
    name = getattr(args, "__name__", None)
    if isinstance(args, type) and not issubclass(args, Call):
        raise error(f"pass an instance, such as {name}(...), not the class")
    if KIND_ATTRIBUTE in getattr(args, "__dict__", ()):
        raise error(f"pass the function's arguments too, as in {name}.args(...)")
