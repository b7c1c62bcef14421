"""What an app has bound, and the side of it that its jobs see."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from trioqueue.bridge.loops import run_blocking
from trioqueue.bridge.threads import ThreadCall, Threads
from trioqueue.engine.handlers import Handler
from trioqueue.engine.observers import Observers
from trioqueue.engine.steps import Steps
from trioqueue.model.codec import encode_untyped, from_json
from trioqueue.model.errors import JobNotOwned, UsageError
from trioqueue.model.job import Claim, Job, Row
from trioqueue.model.kinds import Kind
from trioqueue.model.records import JobRecord
from trioqueue.model.settings import Settings
from trioqueue.model.states import State
from trioqueue.plugins.stack import Stack
from trioqueue.store.callers import adapt
from trioqueue.store.database import Database
from trioqueue.store.rows import id_array, to_record
from trioqueue.store.sessions import Rows

if TYPE_CHECKING:
    from trioqueue.app import App
    from trioqueue.engine.worker import Worker


class JobHost:
    # Of the current run.
    threads: Threads
    worker: "Worker | None" = None
    run_blocking = staticmethod(run_blocking)

    def __init__(self, app: "App", settings: Settings, database: Database, plugins: Stack) -> None:
        self.app = app
        self.settings = settings
        self.database = database
        self.plugins = plugins
        # By the name of a kind, or one of its aliases.
        self.handlers: dict[str, Handler] = {}
        self.observers = Observers(plugins, self._plugins_by_name)

    def add_handler(self, handler: Handler) -> None:
        self.handlers |= dict.fromkeys([handler.kind.name, *handler.kind.aliases], handler)
        self.observers.add(handler.plugins)

    def plugins_for(self, kind: Kind) -> Stack:
        return self.plugins.then(Stack.of(kind.plugins)) if kind.plugins else self.plugins

    def _plugins_by_name(self, kind: str) -> Stack:
        handler = self.handlers.get(kind)
        return self.plugins if handler is None else handler.plugins

    def decode_args(self, kind: str, encoded: bytes | str) -> Any:
        """Plain JSON for a kind that this app does not handle."""
        handler = self.handlers.get(kind)
        return from_json(encoded) if handler is None else handler.kind.codec.decode(encoded)

    async def call_in_thread(self, function: Callable[[Job[Any]], object], job: Job[Any]) -> object:
        call = ThreadCall(partial(function, job))
        job._check_cancelled = call.check_cancelled
        try:
            result = await self.threads.run(call)
        finally:
            del job._check_cancelled  # a cycle, which would leave each job to the collector
        if inspect.iscoroutine(result):
            result.close()
            raise UsageError("this handler is a plain def, but returned a coroutine; use async def")
        return result

    async def complete(self, job: Job[Any], conn: object, result: object) -> None:
        if conn is None:
            raise UsageError("job.complete needs the connection of your transaction")
        session, claim, encoded = adapt(conn), job._claim, None
        if result is not None:
            encoded = encode_untyped(result, "the result", self.settings.max_payload_bytes).decode()
        job._completing = True
        params = [claim.worker, job.id, claim.number, encoded]
        [(owned,)] = await session.execute(self.database.sql["complete_job"], params)
        if not owned:
            raise JobNotOwned(
                f"this attempt no longer owns job {job.id}, which was completed, deleted or taken "
                "over; let this error roll your transaction back"
            )

    def new_steps(self) -> Steps:
        return Steps(self, self.settings.max_payload_bytes)

    async def load_steps(self, job: Job[Any]) -> dict[str, str]:
        return {name: result for name, result, _ in await self.database.run("steps", [job.id])}

    async def save_step(self, job: Job[Any], name: str, result: str) -> None:
        owner = {"id": job.id, "claim": job._claim.number, "worker": job._claim.worker}
        [(owned,)] = await self.database.run("save_step", owner | {"name": name, "result": result})
        if not owned:
            raise JobNotOwned(f"job {job.id} was deleted or taken over, so {name!r} is not stored")

    async def dependencies(self, id: int, limit: int | None = None) -> list[JobRecord]:
        ids = [parent for (parent,) in await self.database.run("dependency_ids", [id, limit])]
        found = {row[0]: row for row in await self.database.run("get_jobs", [id_array(ids)])}
        return [to_record(found[parent]) for parent in ids if parent in found]

    def ended_jobs(self, rows: Rows) -> list[tuple[Job[Any], State]]:
        """From the `ended_jobs` query."""
        ended = []
        for queue, state, started_at, *fields in rows:
            row: Row = tuple(fields)
            ended.append((Job[Any](row, Claim(self, queue, 0, 0, started_at, 0.0)), State(state)))
        return ended
