"""Fixtures over the project's own `app` fixture. No hooks, and no imports until one is used."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

import pytest

from trioqueue import testing


@pytest.fixture(scope="session")
def trioqueue_database_url() -> str:
    """The server that isolated apps use, for the service's own tables."""
    return testing.database_url()


@pytest.fixture
def isolated_app(app: Any) -> Iterator[Any]:
    """The `app` fixture, connected to an empty schema. Jobs wait for `drain`."""
    with testing.isolated(app):
        yield app


@pytest.fixture
def running_app(request: pytest.FixtureRequest, app: Any) -> Iterator[Any]:
    """The `app` fixture, running on an empty schema: on a trio test's loop, or in a thread."""
    if request.node.get_closest_marker("trio"):
        yield request.getfixturevalue("_trioqueue_on_trio")
    else:
        with testing.running(app):
            yield app


@pytest.fixture
async def _trioqueue_on_trio(app: Any) -> AsyncIterator[Any]:
    async with testing.running(app):
        yield app
