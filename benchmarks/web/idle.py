"""A worker with health endpoints and nothing to do. It has a handler if it has a database."""

import trioqueue
from benchmarks.systems.trioqueue import Noop

app = trioqueue.App(health=True)

if app.settings.database is not None:

    @app.handler(Noop)
    async def noop(job: trioqueue.Job[Noop]) -> None:
        pass
