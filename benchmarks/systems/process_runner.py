"""trioqueue with `runner="process"`, on its default settings, for the `process_pool` workloads."""

from contextlib import nullcontext

import trio

import trioqueue
from benchmarks.in_pool import burn
from benchmarks.no_loop import run  # noqa: F401
from benchmarks.systems.trioqueue import (  # noqa: F401
    COUNT_COMPLETED,
    COUNT_WAITING,
    LAST_UNFINISHED,
    SHARE,
)


def _declare(url):
    app = trioqueue.App(url)
    return app, app.function(runner="process")(burn)


async def install(url):
    trio.run(trioqueue.App(url).migrate)


def broker(url, folder):
    return nullcontext(url)


def fill(url, jobs, seconds):
    app, task = _declare(url)
    app.sync.insert_many([task.args(n, seconds) for n in range(jobs)])


def work(url):
    app, _ = _declare(url)
    trio.run(app.serve)
