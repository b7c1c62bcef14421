"""What `app.jobs`, `app.queues` and their like have in common."""

from typing import TYPE_CHECKING

from trioqueue.store.sessions import Params, Rows

if TYPE_CHECKING:
    from trioqueue.app import App


class Face:
    def __init__(self, app: "App") -> None:
        self._app = app

    async def _query(self, name: str, params: Params = None) -> Rows:
        return await self._app._binding.database.run(name, params)
