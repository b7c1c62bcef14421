"""What the tests of plugins share."""

from contextlib import asynccontextmanager

import trioqueue
from support.in_child import in_child


def handle(app, kind, handler=None, *, runner=None):
    async def nothing(job):
        pass

    if runner == "process":
        in_child(app, kind, handler)
    else:
        app.handler(kind, runner=runner)(handler or nothing)


class Tracing(trioqueue.Plugin):
    """Appends each call that it gets to `calls`."""

    def __init__(self, name, calls):
        self.note = lambda what: calls.append(f"{name}:{what}")

    @asynccontextmanager
    async def _around(self, what):
        self.note(f"{what}(")
        try:
            yield
        finally:
            self.note(f"{what})")

    def insert_many(self, batch):
        return self._around("insert")

    def insert_begin(self, params):
        self.note("insert_begin")

    async def insert_end(self, result):
        self.note("insert_end")

    def work(self, job):
        return self._around("work")

    async def work_begin(self, job):
        self.note("work_begin")

    def work_end(self, job, error):
        self.note("work_end")

    def job_finalize(self, job, state):
        self.note("job_finalize")
