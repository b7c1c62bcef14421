"""`app.workers`: the processes that work on this database."""

import builtins

from trioqueue.app.face import Face
from trioqueue.model.codec import from_json
from trioqueue.model.operations import WorkerInfo


class Workers(Face):
    async def list(self) -> builtins.list[WorkerInfo]:
        """Every app that is running, or has died and has not yet been rescued."""
        rows = await self._query("list_workers")
        return [WorkerInfo(id, name, from_json(queues), *rest) for id, name, queues, *rest in rows]
