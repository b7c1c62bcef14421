"""An app's way to its database, whether or not it is running."""

from collections.abc import Iterable

from trioqueue.bridge.asyncio_loop import AsyncioLoop
from trioqueue.engine.config import WorkerConfig
from trioqueue.engine.context import RunContext
from trioqueue.engine.produce.inserter import Inserter
from trioqueue.engine.record.observers import Observers
from trioqueue.engine.record.waiting import JobWaiter
from trioqueue.engine.registry import Handler, Registry
from trioqueue.engine.worker import Worker
from trioqueue.model.app_type import App
from trioqueue.model.current import using_app
from trioqueue.model.job import Job
from trioqueue.model.service import Host
from trioqueue.store import claims
from trioqueue.store.connection.database import Database


class Client:
    """The parts that an app builds from its settings, and builds again if those change."""

    def __init__(self, app: App, registry: Registry, database: Database) -> None:
        self.registry = registry
        self.database = database
        self.inserter = Inserter(app, registry, database)
        self.waiter = JobWaiter(database, registry.settings.poll_interval)
        self.observers = Observers(registry)
        self._app = app

    def add_handler(self, handler: Handler) -> None:
        self.registry.add(handler)
        self.observers.add(handler.plugins)

    def make_worker(self, config: WorkerConfig, asyncio_loop: AsyncioLoop, host: Host) -> Worker:
        context = self._new_context()
        return Worker(
            context, config, self.inserter, self.observers, self.waiter, asyncio_loop, host
        )

    async def report_ended(self, ids: Iterable[int]) -> None:
        """Emit the events and run the hooks of jobs that this process has ended by hand."""
        if not self.observers.wants_outcomes:
            return
        context = self._new_context()
        with using_app(self._app):
            for ended in await claims.ended_jobs(self.database, ids):
                job = Job[object](ended.attempt, context)
                self.observers.emit(job, ended.attempt, ended.state)
                await self.observers.finalize(job, ended.state)

    def _new_context(self) -> RunContext:
        return RunContext(self._app, self.registry, self.database)
