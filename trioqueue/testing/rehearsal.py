"""Jobs that no database holds. What they would store is kept in memory."""

import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar, Unpack

from trioqueue.app import App
from trioqueue.bridge.loops import run_blocking
from trioqueue.engine.host import JobHost
from trioqueue.engine.inserter import Inserter
from trioqueue.engine.preparing import Prepared
from trioqueue.model.checks import check_int
from trioqueue.model.codec import encode_untyped
from trioqueue.model.errors import UsageError
from trioqueue.model.job import Claim, Details, Job
from trioqueue.model.kinds import Kind, kind_of
from trioqueue.model.messages import Published
from trioqueue.model.options import Inserted, InsertOptions
from trioqueue.model.records import JobRecord
from trioqueue.store.rows import json_text
from trioqueue.store.runs import Run, jobs_in
from trioqueue.store.sessions import Params, Rows, Session

T = TypeVar("T")

_ID = 1


class Rehearsal(JobHost):
    """The host of one job."""

    def __init__(self, app: App, kind: Kind) -> None:
        super().__init__(app, app.settings, app._binding.database, app._plugins)
        self.kind = kind
        self.steps: dict[str, str] = {}
        self.parents: list[JobRecord] = []
        self.result: bytes | None = None

    def decode_args(self, kind: str, encoded: bytes | str) -> Any:
        return self.kind.codec.decode(encoded)

    async def complete(self, job: Job[Any], conn: object, result: object) -> None:
        self.result = encode_untyped(result, "the result", self.settings.max_payload_bytes)
        job._completing = True

    async def load_steps(self, job: Job[Any]) -> dict[str, str]:
        return dict(self.steps)

    async def save_step(self, job: Job[Any], name: str, result: str) -> None:
        self.steps[name] = result

    async def dependencies(self, id: int, limit: int | None = None) -> list[JobRecord]:
        return self.parents

    async def insert(
        self, args: object, attempt: int, options: Mapping[str, object], topic: Kind | None = None
    ) -> Job[Any]:
        """Through the real insert pipeline, whose plugins may prepare what work plugins need."""
        inserter = _Catcher(self)
        await inserter.insert_prepared(_NoDatabase(), inserter.prepare([args], options, topic))
        if not inserter.caught:
            raise UsageError("an insert plugin skipped this job, so there is nothing to attempt")
        [(stored, encoded, key, _)] = jobs_in(inserter.caught)
        queue, most = stored.queue, stored.max_attempts
        if topic is not None:
            queue, most = self.kind.queue, self.kind.options["max_attempts"]
        check_int(attempt, "attempt", UsageError, high=most)
        now = time.time()
        details = json_text(Details(tags=stored.tags or (), metadata=stored.metadata or "{}"))
        row = (
            *(_ID, self.kind.name, encoded.decode(), attempt, most, stored.priority),
            *(now, now, key, details, None if topic is None else _ID),
        )
        return Job(row, Claim(self, queue, 0, 0, now, float("inf")))  # never stale


class _Catcher(Inserter):
    caught: Sequence[Run] = ()

    async def _send(
        self, session: Session, prepared: Prepared, runs: Sequence[Run]
    ) -> list[Inserted]:
        self.caught = runs
        return [Inserted(_ID) if prepared.topic is None else Published(_ID, deliveries=1)]


class _NoDatabase:
    async def execute(self, sql: str, params: Params = None) -> Rows:
        return []

    @asynccontextmanager
    async def atomic(self) -> AsyncIterator[None]:
        yield


def make_job(args: T, *, attempt: int = 1, **options: Unpack[InsertOptions]) -> Job[T]:
    """A job to pass straight to a handler, a hook or a retry function."""
    host = Rehearsal(App(), kind_of(type(args), UsageError))
    return run_blocking(host.insert(args, attempt, options))
