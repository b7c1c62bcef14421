"""Whether Django is running tests, and on which database."""

import re

from django.core import mail
from django.db import connections
from django.db.backends.base.creation import TEST_DATABASE_PREFIX

# Django renames a database in place, and a real one may be called `test_...` too.
_real_names: dict[str, str] = {}


def is_testing() -> bool:
    """Django's test runner and pytest-django both set up the outbox."""
    return hasattr(mail, "outbox")


def note_real_names() -> None:
    """Only the first call counts, and it must come before the test databases are made."""
    for alias, database in connections.settings.items():
        _real_names.setdefault(alias, database["NAME"] or "")


def is_test_database(alias: str) -> bool:
    database = connections.settings[alias]
    primary = database["TEST"]["MIRROR"] or alias
    name = connections.settings[primary]["TEST"]["NAME"]
    name = name or TEST_DATABASE_PREFIX + _real_names[primary]
    # `--parallel` numbers its clones.
    return re.fullmatch(rf"{re.escape(name)}(_\d+)?", database["NAME"] or "") is not None
