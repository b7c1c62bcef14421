"""Jobs that no database holds. What they would store is kept in memory."""

import math
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, Unpack

from trioqueue.app import App
from trioqueue.bridge.loops import run_without_loop
from trioqueue.engine.context import RunContext
from trioqueue.engine.produce.inserter import Inserter
from trioqueue.engine.produce.preparer import Prepared
from trioqueue.engine.record.steps import Saver, Steps
from trioqueue.model.attempt import Attempt, Claim, Details
from trioqueue.model.checks import check_int
from trioqueue.model.errors import UsageError
from trioqueue.model.job import Job
from trioqueue.model.job_args import JobArgs
from trioqueue.model.kinds import Kind, kind_of
from trioqueue.model.messages import Published
from trioqueue.model.options import Inserted, InsertOptions
from trioqueue.model.outcomes import Result, encode_result
from trioqueue.model.records import JobRecord
from trioqueue.model.steps import StoredStep
from trioqueue.store.connection.database import Database, guards
from trioqueue.store.connection.sessions import Params, Rows, Session
from trioqueue.store.inserts import InsertGroup, jobs_in
from trioqueue.store.rows import json_text
from trioqueue.testing.isolation import IsolatedDatabase

_ID = 1

# True in a handler that is being performed, which must reach no app's real database.
in_dry_run: ContextVar[bool] = ContextVar("trioqueue.in_dry_run", default=False)


class DryRun(RunContext):
    """Stands in for the engine behind one `Job`, and keeps its steps and result in memory."""

    def __init__(self, app: App, kind: Kind) -> None:
        super().__init__(app, app._client.registry, app._client.database)
        self.kind = kind
        self.steps: dict[str, StoredStep] = {}
        self.parents: list[JobRecord] = []
        # What `job.complete` was given.
        self.result: Result = None
        self._hints: str | None = None

    @contextmanager
    def keeping_off_real_databases(self) -> Iterator[None]:
        """Refuses any use of this app's real database, and the handler's use of any other's."""

        def guard(database: Database) -> None:
            is_reaching = database is self.database or in_dry_run.get()
            if is_reaching and not isinstance(database, IsolatedDatabase):
                raise UsageError(
                    "testing.perform and testing.deliver use no database, and this would reach the "
                    "app's real one; call them inside `with testing.isolated(app)`"
                )

        guards.append(guard)
        try:
            yield
        finally:
            guards.remove(guard)

    def decode_args(self, attempt: Attempt, encoded: bytes | str) -> Any:
        return self.kind.codec.decode(encoded, self._hints)

    async def complete(self, attempt: Attempt, conn: object, result: object) -> None:
        self.result = encode_result(result, attempt, self._max_bytes)

    def steps_of(self, attempt: Attempt) -> Steps:
        return Steps(attempt, self, self._max_bytes)

    async def dependencies(self, attempt: Attempt) -> list[JobRecord]:
        return self.parents

    async def load(self, conn: object = None) -> dict[str, StoredStep]:
        return dict(self.steps)

    async def begin(self, conn: object) -> Saver:
        async def save(step: StoredStep) -> bool:
            self.steps[step.name] = step
            return False

        return save

    async def insert(
        self, args: object, number: int, options: Mapping[str, object], topic: Kind | None = None
    ) -> Attempt:
        """Through the real insert pipeline, whose plugins may prepare what work plugins need."""
        inserter = _CapturingInserter(self.app, self.registry, self.database)
        await inserter.insert_prepared(inserter.prepare([args], options, topic), _NoDatabase())
        if not inserter.captured:
            raise UsageError("an insert plugin skipped this job, so there is nothing to attempt")
        [job] = jobs_in(inserter.captured)
        stored, now = job.options, time.time()
        queue, most = stored.queue, stored.max_attempts
        if topic is not None:
            queue, most = self.kind.queue, self.kind.options["max_attempts"]
        self._hints = stored.args_hints
        return Attempt(
            claim=Claim(queue=queue, worker=0, number=0, claimed_at=now, expires_at=math.inf),
            id=_ID,
            kind=self.kind.name,
            args=job.args.decode(),
            number=check_int(number, "attempt", UsageError, high=most),
            max_attempts=most,
            priority=stored.priority,
            run_at=now,
            created_at=now,
            key=job.key,
            details=json_text(Details(tags=stored.tags or (), metadata=stored.metadata or "{}")),
            message_id=None if topic is None else _ID,
        )


class _CapturingInserter(Inserter):
    """Keeps the jobs that would have been sent."""

    captured: Sequence[InsertGroup] = ()

    async def _send(
        self, session: Session, prepared: Prepared, groups: Sequence[InsertGroup]
    ) -> list[Inserted]:
        self.captured = groups
        return [Inserted(_ID) if prepared.topic is None else Published(_ID, deliveries=1)]


class _NoDatabase:
    """The connection that insert plugins are given. Every statement finds nothing."""

    async def execute(self, sql: str, params: Params = None) -> Rows:
        return []

    @asynccontextmanager
    async def atomic(self) -> AsyncIterator[None]:
        yield


def make_job[Args: JobArgs](
    args: Args, *, attempt: int = 1, **options: Unpack[InsertOptions]
) -> Job[Args]:
    """A job to pass straight to a handler, a hook or a retry function."""
    run = DryRun(App(), kind_of(type(args), UsageError))
    return Job(run_without_loop(run.insert(args, attempt, options)), run)
