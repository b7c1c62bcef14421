"""Sets Django up in a child process as it is in the worker."""

from collections.abc import Callable
from functools import partial
from typing import Any

import django
from django.apps import apps
from django.db import connections

from trioqueue.integrations.django.under_test import is_testing

# What the test runner changes. Others may hold objects that cannot be pickled.
_ADDRESS = "NAME", "HOST", "PORT", "USER", "PASSWORD"


def child_setup() -> Callable[[], None]:
    """Called in the worker. What it returns is pickled, and called in the child."""
    addresses = {
        alias: {key: database[key] for key in _ADDRESS}
        for alias, database in connections.settings.items()
    }
    return partial(_set_up, addresses, is_testing())


def _set_up(addresses: dict[str, dict[str, Any]], under_test: bool) -> None:
    """Under test, a child too must keep off the real database, and send no mail."""
    connections.close_all()
    for alias, address in addresses.items():
        connections.settings[alias].update(address)
    if under_test:
        from django.test.utils import setup_test_environment

        setup_test_environment(debug=False)
    if not apps.ready:
        django.setup()
