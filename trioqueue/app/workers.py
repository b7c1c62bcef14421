"""`app.workers`: the processes that work on this database."""

import builtins

from trioqueue.app.api import Api
from trioqueue.model.omitted import OMITTED
from trioqueue.model.operations import WorkerInfo
from trioqueue.store import workers


class Workers(Api):
    """The running apps of every service on the schema."""

    async def list(self, *, conn: object = OMITTED) -> builtins.list[WorkerInfo]:
        """Every app that is running, or has died and has not yet been rescued."""
        return await workers.list_all(self._reader(conn))
