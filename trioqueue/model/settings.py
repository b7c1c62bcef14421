"""An app's settings: an argument wins over `TRIOQUEUE_<NAME>`, which wins over the default."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict, get_args

import attrs

from trioqueue.model.checks import check_int, check_keywords, check_stored_name
from trioqueue.model.durations import Duration, parse_duration, to_seconds
from trioqueue.model.errors import ConfigurationError
from trioqueue.model.process_pool import ProcessPool

#: The event loop on which an `async def` handler or a resource runs.
RunnerName = Literal["trio", "asyncio"]
#: Where a handler may ask to run: on one of those, or in a child process.
HandlerRunner = Literal["trio", "asyncio", "process"]

_DAY = 86400.0
_SCHEMA = re.compile(r"(?!pg_)[a-z_][a-z0-9_]{0,62}")
_BOOLEANS = dict.fromkeys(["1", "true", "yes", "on"], True) | dict.fromkeys(
    ["0", "false", "no", "off"], False
)


def _parse_boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError("write true or false")
    return _BOOLEANS[text.lower()]


def _parse_count(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise ValueError("write a whole number, in digits only")
    return int(text)


def _parse_names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _boolean(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise ConfigurationError(f"{name} must be True or False, not {value!r}")
    return value


def _count(value: object, name: str) -> int:
    return check_int(value, name, ConfigurationError)


def _payload_limit(value: object, name: str) -> int:
    # The SQL views show payloads as jsonb, which holds 256 MiB at most.
    return check_int(value, name, ConfigurationError, high=128 * 2**20)


def _duration(value: object, name: str) -> float:
    return to_seconds(value, name, ConfigurationError)


def _interval(value: object, name: str) -> float:
    return to_seconds(value, name, ConfigurationError, zero=False)


def _duration_or_forever(value: object, name: str) -> float:
    return math.inf if value == math.inf else _duration(value, name)


def check_timeout(value: object, name: str) -> float:
    return math.inf if value is None or value == math.inf else _interval(value, name)


def _text(value: object, name: str) -> str:
    # The value is left out of the message: it may be a URL with a password.
    if not isinstance(value, str) or not value.strip():
        raise ConfigurationError(f"{name} must be a non-empty string")
    return value.strip()


def _path(value: object, name: str) -> str:
    if not isinstance(value, str) or not value.startswith("/"):
        raise ConfigurationError(f"{name} must be a path that starts with /, not {value!r}")
    return value


def _schema(value: object, name: str) -> str:
    if not isinstance(value, str) or not _SCHEMA.fullmatch(value):
        raise ConfigurationError(
            f"{name} must be 1 to 63 lower-case letters, digits or _, and start with neither a "
            f"digit nor pg_; got {value!r}"
        )
    return value


def check_runner(value: object, name: str) -> RunnerName:
    if value not in get_args(RunnerName):
        remedy = "; only a handler can ask for a process" if value == "process" else ""
        raise ConfigurationError(f"{name} must be 'trio' or 'asyncio', not {value!r}{remedy}")
    return "trio" if value == "trio" else "asyncio"


def _process_pool(value: object, name: str) -> ProcessPool:
    if not isinstance(value, ProcessPool):
        raise ConfigurationError(
            f"{name} must be a pool, such as trioqueue.ProcessPool(size=4), not {value!r}"
        )
    return value


def _names(value: object, name: str) -> frozenset[str]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise ConfigurationError(f"{name} must be a list of names, such as [{value!r}]")
    field = f"a name in {name}"
    return frozenset(check_stored_name(item, field, ConfigurationError) for item in value)


def _setting(
    default: object,
    check: Callable[[object, str], object],
    parse: Callable[[str], object] = str,
    variables: tuple[str, ...] = (),
    secret: bool = False,
) -> Any:
    metadata = {"check": check, "parse": parse, "variables": variables}
    return attrs.field(default=default, metadata=metadata, repr=not secret)


@attrs.frozen(kw_only=True)
class Settings:
    """The settings in force. Durations are in seconds."""

    database: str | None = _setting(
        None, _text, variables=("TRIOQUEUE_DATABASE_URL", "DATABASE_URL"), secret=True
    )
    listen_url: str | None = _setting(None, _text, secret=True)
    schema: str = _setting("trioqueue", _schema)
    migrate: bool = _setting(True, _boolean, _parse_boolean)
    only: frozenset[str] | None = _setting(None, _names, _parse_names)
    runner: RunnerName = _setting("trio", check_runner, str.lower)
    threads: int = _setting(10, _count, _parse_count)
    process_pool: ProcessPool = _setting(ProcessPool(), _process_pool, ProcessPool._parse)
    pool_size: int = _setting(10, _count, _parse_count)
    pool_timeout: float = _setting(10.0, _interval, parse_duration)
    lease: float = _setting(15.0, _interval, parse_duration)
    poll_interval: float = _setting(1.0, _interval, parse_duration)
    max_attempts: int = _setting(25, _count, _parse_count)
    job_timeout: float = _setting(60.0, check_timeout, parse_duration)
    stuck_timeout: float = _setting(3600.0, _duration_or_forever, parse_duration)
    max_payload_bytes: int = _setting(8 * 2**20, _payload_limit, _parse_count)
    keep_completed: float = _setting(_DAY, _duration_or_forever, parse_duration)
    keep_cancelled: float = _setting(_DAY, _duration_or_forever, parse_duration)
    keep_discarded: float = _setting(math.inf, _duration_or_forever, parse_duration)
    shutdown_timeout: float = _setting(5.0, _duration, parse_duration)
    flush_grace: float = _setting(5.0, _duration, parse_duration)
    keep_accepting: float = _setting(0.0, _duration, parse_duration)
    listen_addr: str | None = _setting(None, _text)
    health: bool = _setting(False, _boolean, _parse_boolean)
    health_path: str = _setting("/healthz", _path)
    ready_path: str = _setting("/readyz", _path)


class SettingArguments(TypedDict, total=False):
    """The settings, but for `database`, as a program passes them."""

    listen_url: str | None
    schema: str | None
    migrate: bool | None
    only: Iterable[str] | None
    runner: RunnerName | None
    threads: int | None
    process_pool: ProcessPool | None
    pool_size: int | None
    pool_timeout: Duration | None
    lease: Duration | None
    poll_interval: Duration | None
    max_attempts: int | None
    job_timeout: Duration | None
    stuck_timeout: Duration | None
    max_payload_bytes: int | None
    keep_completed: Duration | None
    keep_cancelled: Duration | None
    keep_discarded: Duration | None
    shutdown_timeout: Duration | None
    flush_grace: Duration | None
    keep_accepting: Duration | None
    listen_addr: str | None
    health: bool | None
    health_path: str | None
    ready_path: str | None


def load_settings(
    arguments: Mapping[str, object], environ: Mapping[str, str], base: Settings | None = None
) -> Settings:
    """An argument of `None` and an empty variable both count as left out."""
    check_keywords(arguments, attrs.fields_dict(Settings), "setting", ConfigurationError)
    values: dict[str, Any] = {}
    for field in attrs.fields(Settings):
        check = field.metadata["check"]
        if (argument := arguments.get(field.name)) is not None:
            values[field.name] = check(argument, field.name)
            continue
        for variable in field.metadata["variables"] or [f"TRIOQUEUE_{field.name.upper()}"]:
            if text := environ.get(variable, "").strip():
                try:
                    parsed = field.metadata["parse"](text)
                except ValueError as error:
                    raise ConfigurationError(
                        f"{variable}={text!r} is not a valid {field.name}: {error}"
                    ) from None
                values[field.name] = check(parsed, f"{field.name} (from {variable})")
                break
    return attrs.evolve(base or Settings(), **values)
