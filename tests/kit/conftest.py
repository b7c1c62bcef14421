import pytest

import trioqueue


@pytest.fixture(autouse=True)
def _shared_server(_clean_environment, monkeypatch, database_url):
    monkeypatch.setenv("TRIOQUEUE_TEST_DATABASE_URL", database_url)


@pytest.fixture
def app():
    """As a service would have it: on a database that its tests must never reach."""
    return trioqueue.App("host=/nowhere dbname=production")
