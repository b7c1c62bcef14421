"""From a `database` setting to what libpq takes. No message here repeats the URL."""

import os
import re
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from trioqueue.model.errors import ConfigurationError

# Also SQLAlchemy's postgresql+driver://, and GeoDjango's postgis://.
_SCHEME = re.compile(r"(postgres(ql)?|postgis)(\+\w+)?://", re.IGNORECASE)

_HARMLESS = "service", "host", "hostaddr", "port", "dbname", "user"

_DEFAULTS = {
    "fallback_application_name": "trioqueue",
    # A peer that vanishes without a word is noticed within half a minute.
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    # Keepalives are not sent while data is unacknowledged, and Linux retries that for 15 minutes.
    "tcp_user_timeout": "30000",
}


def embedded_folder(database: str) -> Path | None:
    word, _, folder = database.partition(":")
    if word.lower() != "embedded":
        return None
    return Path(folder.strip() or ".trioqueue").expanduser()


def to_conninfo(url: str, setting: str) -> str:
    url, is_url = _SCHEME.subn("postgresql://", url, count=1) if _SCHEME.match(url) else (url, 0)
    try:
        params = conninfo_to_dict(url)
    except psycopg.Error, ValueError:
        params = None
    # With a bare @ or / in it, part of the password is taken for the host, port or database.
    if params is None or (is_url and "@" in f"{params.get('host')}{params.get('dbname')}"):
        raise ConfigurationError(
            f"{setting} is not a valid PostgreSQL URL. Write postgresql://user:password@host/name, "
            "with any @, / or % in the password percent-encoded and only options that libpq "
            'knows, or "embedded"'
        )
    if not re.fullmatch(r"[\d,]*", str(params.get("port", ""))):
        raise ConfigurationError(
            f"the port in {setting} is not a number; percent-encode any @ or / in the password"
        )
    defaults = dict(_DEFAULTS)
    if "PGCONNECT_TIMEOUT" not in os.environ:
        defaults["connect_timeout"] = "10"
    if "," in str(params.get("host", "")):
        defaults["target_session_attrs"] = "read-write"
    return make_conninfo("", **{**defaults, **params, "client_encoding": "UTF8"})


def without_secrets(conninfo: str) -> str:
    """Where it leads, for a log. Other parameters than the password may hold secrets too."""
    params = conninfo_to_dict(conninfo)
    shown = {name: params[name] for name in _HARMLESS if name in params}
    return make_conninfo("", **shown) or "libpq's defaults"
