"""`@trioqueue.job`: marks a class as the args of a kind of job. Nothing is registered."""

import enum
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import attrs

from trioqueue.model.checks import check_known, check_name
from trioqueue.model.codec import Codec
from trioqueue.model.durations import Duration
from trioqueue.model.errors import ConfigurationError
from trioqueue.model.options import Key, check_options
from trioqueue.model.retry import RetryPolicy
from trioqueue.model.settings import check_timeout
from trioqueue.model.unique import Unique, unique_key_function
from trioqueue.model.values import field_names

if TYPE_CHECKING:
    from trioqueue.plugins.base import Plugin

T = TypeVar("T")

_ATTRIBUTE = "__trioqueue_kind__"
_DEFAULT_OPTIONS = {"queue": "default", "priority": 0}


class Omitted(enum.Enum):
    """Stands for an argument that was left out, where `None` means something else."""

    OMITTED = enum.auto()

    def __repr__(self) -> str:
        return "..."


OMITTED: Literal[Omitted.OMITTED] = Omitted.OMITTED

KeySource = str | Callable[[Any], Key | None]


@attrs.frozen(eq=False, kw_only=True)
class Kind:
    name: str
    codec: Codec[Any]
    # The checked insert options that it sets; the app supplies the rest.
    options: dict[str, Any]
    timeout: float | None = None
    retry: RetryPolicy | None = None
    key: Callable[[Any], Key | None] | None = None
    plugins: tuple["Plugin", ...] = ()
    aliases: tuple[str, ...] = ()
    unique_key: Callable[[Any], str] | None = None
    # The producer's side of a topic.
    is_topic: bool = False

    @property
    def queue(self) -> str:
        queue: str = self.options["queue"]
        return queue


def job(
    kind: str,
    *,
    queue: str = "default",
    priority: int = 0,
    max_attempts: int | None = None,
    timeout: Duration | Omitted | None = OMITTED,
    retry: RetryPolicy | None = None,
    unique: Unique | None = None,
    key: KeySource | None = None,
    tags: Iterable[str] = (),
    plugins: Iterable["Plugin"] = (),
    aliases: Iterable[str] = (),
) -> Callable[[type[T]], type[T]]:
    """Mark an attrs class, a dataclass or a pydantic model as the args of the jobs of `kind`.

    `max_attempts`, `timeout` and `retry` default to the app's: 25, 60 s and attempt⁴ s.
    `timeout=None` lets a handler run for ever. `aliases` are earlier names of the kind.
    """
    if isinstance(kind, type):
        raise ConfigurationError(f'name the kind: @trioqueue.job("{kind.__name__.lower()}")')
    check_name(kind, "kind", ConfigurationError)
    if isinstance(aliases, str):
        raise ConfigurationError(f"aliases must be a list of names, such as [{aliases!r}]")
    names = tuple(check_name(alias, "each of aliases", ConfigurationError) for alias in aliases)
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
        if _ATTRIBUTE in vars(cls):
            raise ConfigurationError(f"{cls.__name__} is already a kind; use aliases= to rename it")
        marked = Kind(
            name=kind,
            codec=Codec(cls, cls.__name__),
            options=options,
            timeout=None if timeout is OMITTED else check_timeout(timeout, "timeout"),
            retry=check_retry(retry),
            key=key_function(key, fields),
            plugins=tuple(plugins),
            aliases=names,
            unique_key=unique_key_function(unique, kind, fields) if unique else None,
        )
        setattr(cls, _ATTRIBUTE, marked)
        return cls

    return mark


def untyped(kind: str) -> type[dict[str, Any]]:
    """A `dict` class for the args of `kind`, for a producer that lacks the kind's own class.

    Its jobs get the default options, not those of the kind, and are never unique.
    """
    check_name(kind, "kind", ConfigurationError)
    marked = Kind(name=kind, codec=Codec(dict, "args"), options=_DEFAULT_OPTIONS)
    return type(kind, (dict,), {_ATTRIBUTE: marked})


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
    # Not inherited: a subclass's own fields would be lost on the way.
    kind: Kind | None = vars(cls).get(_ATTRIBUTE) if isinstance(cls, type) else None
    if kind is None:
        name = getattr(cls, "__name__", cls)
        raise error(f'{name} is not a kind of job; mark its class with @trioqueue.job("name")')
    return kind
