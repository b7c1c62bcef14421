import pytest
import trio

import trioqueue
from support.released import install_release

pytest.register_assert_rewrite("deployment", "schema_objects")

from deployment import Deployment  # noqa: E402
from schema_objects import describe  # noqa: E402


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return install_release(tmp_path_factory.mktemp("released"))


@pytest.fixture
def deployment(released, database_url, schema, tmp_path, reaped):
    return Deployment(released, database_url, schema, tmp_path, reaped)


@pytest.fixture
def fresh(own_database, schema):
    """The objects of a schema that this checkout has set up, under the same name elsewhere."""
    trio.run(trioqueue.App(own_database, schema=schema).migrate)
    return describe(own_database, schema)
