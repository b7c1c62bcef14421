"""trioqueue's backend for `django.tasks`, on its default settings.

Of what a system defines, it has the SQL, `SHARE`, `run` and `install`. For the `django-tasks`
workload it adds `set_up(url)`, which gives the tasks, and a blocking `work(wait_for_start)`.
"""

import trio

from benchmarks import on_django
from benchmarks.no_loop import run  # noqa: F401
from benchmarks.systems.trioqueue import (  # noqa: F401
    COUNT_COMPLETED,
    COUNT_WAITING,
    LAST_UNFINISHED,
    SHARE,
    serve,
)

_PACKAGE = "trioqueue.integrations.django"


def set_up(url):
    app = "benchmarks.django_app.jobs:app"
    return on_django.set_up(url, f"{_PACKAGE}.TaskBackend", _PACKAGE, TRIOQUEUE_APP=app)


async def install(url):
    set_up(url)
    on_django.migrate()


def work(wait_for_start):
    from benchmarks.django_app.jobs import app

    trio.run(serve, app, wait_for_start)
