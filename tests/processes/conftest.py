import psutil
import pytest

import trioqueue
from support.child_work import Do, do


@pytest.fixture
def pool_app(make_app):
    """Makes an app that works `Do` jobs in a pool with these limits, by default of one child."""

    def make(size=1, *, max_jobs=None, max_memory=None, **arguments):
        pool = trioqueue.ProcessPool(size, max_jobs=max_jobs, max_memory=max_memory)
        app = make_app(process_pool=pool, **arguments)
        app.handler(Do, runner="process")(do)
        return app

    yield make
    assert keepers() == []


def keepers():
    children = [each.as_dict(["cmdline"]) for each in psutil.Process().children()]
    return [each for each in children if "children.main" in str(each)]
