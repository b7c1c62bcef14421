"""`@trioqueue.job`: marks a class as the args of a kind of job. Nothing is registered."""

from collections.abc import Callable, Iterable
from typing import Any, Never, TypedDict

from trioqueue.model.checks import check_keywords, check_name, check_text
from trioqueue.model.codec import Codec
from trioqueue.model.durations import Duration
from trioqueue.model.errors import ConfigurationError
from trioqueue.model.kinds import (
    KIND_ATTRIBUTE,
    KeySource,
    Kind,
    check_retry,
    fields_of,
    key_function,
)
from trioqueue.model.omitted import OMITTED, Omitted
from trioqueue.model.options import check_options
from trioqueue.model.retry import RetryOn, RetryPolicy, check_retry_on
from trioqueue.model.settings import check_timeout
from trioqueue.model.unique import Unique, unique_key_function
from trioqueue.plugins.base import Plugin

_DEFAULT_OPTIONS = {"queue": "default", "priority": 0}


class KindOptions(TypedDict, total=False):
    """The options of `trioqueue.job`, which `app.function` takes too."""

    queue: str
    priority: int
    max_attempts: int | None
    timeout: Duration | None
    retry: RetryPolicy | None
    retry_on: RetryOn | None
    unique: Unique | None
    key: KeySource | None
    tags: Iterable[str]
    plugins: Iterable[Plugin]
    aliases: Iterable[str]
    ignored_fields: Iterable[str]


def job[T](
    kind: str,
    *,
    queue: str = "default",
    priority: int = 0,
    max_attempts: int | None = None,
    timeout: Duration | Omitted | None = OMITTED,
    retry: RetryPolicy | None = None,
    retry_on: RetryOn | None = None,
    unique: Unique | None = None,
    key: KeySource | None = None,
    tags: Iterable[str] = (),
    plugins: Iterable[Plugin] = (),
    aliases: Iterable[str] = (),
    ignored_fields: Iterable[str] = (),
    **unknown: Never,
) -> Callable[[type[T]], type[T]]:
    """Mark an attrs class, a dataclass or a pydantic model as the args of the jobs of `kind`.

    `max_attempts`, `timeout` and `retry` default to the app's: 25, 60 s and attempt⁴ s.
    `timeout=None` lets a handler run for ever. `aliases` are earlier names of the kind.
    With `retry_on`, any other exception that the handler raises discards the job at once.

    A job with a field that the class has never had waits for newer code. `ignored_fields` names
    fields to drop instead, such as `["note", "lines[].colour"]`, or `["*"]` for all.
    """
    check_keywords(unknown, KindOptions.__annotations__, "option", ConfigurationError)
    if isinstance(kind, type):
        raise ConfigurationError(f'name the kind: @trioqueue.job("{kind.__name__.lower()}")')
    check_name(kind, "kind", ConfigurationError)
    for option, value in {"aliases": aliases, "ignored_fields": ignored_fields}.items():
        if isinstance(value, str):
            raise ConfigurationError(f"{option} must be a list of names, such as [{value!r}]")
    ignored = [check_text(name, "an ignored field", ConfigurationError) for name in ignored_fields]
    names = tuple(check_name(alias, "each of aliases", ConfigurationError) for alias in aliases)
    retried = check_retry_on(retry_on)
    given = {"queue": queue, "priority": priority, "max_attempts": max_attempts, "tags": tags}
    options = _DEFAULT_OPTIONS | check_options(given, ConfigurationError)
    if not isinstance(unique, Unique | None):
        raise ConfigurationError(f"write unique=trioqueue.Unique(), not unique={unique!r}")
    if not isinstance(plugins, Iterable):
        raise ConfigurationError(f"plugins must be a list, such as [{type(plugins).__name__}()]")
    if unique is not None:
        options |= {"unique_period": unique.period, "unique_running": unique.running}

    def mark(cls: type[T]) -> type[T]:
        fields = fields_of(cls, "@trioqueue.job")
        if KIND_ATTRIBUTE in vars(cls):
            raise ConfigurationError(f"{cls.__name__} is already a kind; use aliases= to rename it")
        marked = Kind(
            name=kind,
            cls=cls,
            codec=Codec(cls, cls.__name__),
            options=options,
            timeout=None if timeout is OMITTED else check_timeout(timeout, "timeout"),
            retry=check_retry(retry),
            retry_on=retried,
            key=key_function(key, fields),
            plugins=tuple(plugins),
            aliases=names,
            ignored_fields=frozenset(ignored),
            unique_key=unique_key_function(unique, kind, fields) if unique else None,
        )
        setattr(cls, KIND_ATTRIBUTE, marked)
        return cls

    return mark


def untyped(kind: str) -> type[dict[str, Any]]:
    """A `dict` class for the args of `kind`, for a producer that lacks the kind's own class.

    Its jobs get the default options, not those of the kind, and are never unique.
    """
    check_name(kind, "kind", ConfigurationError)
    marked = Kind(name=kind, cls=dict, codec=Codec(dict, "args"), options=_DEFAULT_OPTIONS)
    return type(kind, (dict,), {KIND_ATTRIBUTE: marked})
