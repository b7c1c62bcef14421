"""What the jobs of one run can ask for: their args, their steps, and their completion."""

from collections.abc import Mapping
from typing import Any

from trioqueue.bridge.loops import run_without_loop
from trioqueue.engine.record.steps import DatabaseSteps, Steps
from trioqueue.engine.registry import Registry
from trioqueue.model.app_type import App
from trioqueue.model.attempt import Attempt, decode_details
from trioqueue.model.codec import from_json
from trioqueue.model.compatibility import ArgsFromNewerCode, KindHistory, decode_other_version
from trioqueue.model.errors import JobNotFound, JobNotOwned, UsageError
from trioqueue.model.outcomes import encode_result
from trioqueue.model.records import JobRecord
from trioqueue.model.states import State
from trioqueue.store import claims, jobs
from trioqueue.store.connection.access import Access
from trioqueue.store.connection.database import Database


class RunContext:
    """The `JobContext` behind every `Job` of one run."""

    run_without_loop = staticmethod(run_without_loop)

    def __init__(self, app: App, registry: Registry, database: Database) -> None:
        self.app = app
        self.registry = registry
        self.database = database
        self._handlers = registry.handlers
        self._max_bytes = registry.settings.max_payload_bytes
        self._histories: Mapping[str, KindHistory] = {}

    def learn(self, histories: Mapping[str, KindHistory]) -> None:
        """From now on, a job of these kinds that is from newer code is left for that code."""
        self._histories = histories

    def decode_args(self, attempt: Attempt, encoded: bytes | str) -> Any:
        """Plain JSON for a kind that this app does not handle."""
        if (handler := self._handlers.get(attempt.kind)) is None:
            return from_json(encoded)
        kind, details = handler.kind, attempt.details
        hints = decode_details(details).args_hints if details and "args_hints" in details else None
        if attempt.args_version == kind.version or kind.name not in self._histories:
            return kind.codec.decode(encoded, hints)
        try:
            # A plugin may have read them before another made them fit.
            attempt.unfit_reason = None
            return decode_other_version(kind, self._histories[kind.name], attempt, encoded, hints)
        except ArgsFromNewerCode as signal:
            attempt.unfit_reason = signal.reason
            raise

    async def complete(self, attempt: Attempt, conn: object, result: object) -> None:
        if conn is None:
            raise UsageError("job.complete needs the connection of your transaction")
        access = Access(self.database, conn, locks=True)
        encoded = encode_result(result, attempt, self._max_bytes)
        attempt.is_completing = True
        if not await access.use(
            lambda session: claims.complete(session, access.sql, attempt, encoded), undoes=False
        ):
            raise JobNotOwned(
                f"this attempt no longer owns job {attempt.id}, which was completed, deleted or "
                "taken over; let this error roll your transaction back"
            )

    def steps_of(self, attempt: Attempt) -> Steps:
        return Steps(attempt, DatabaseSteps(self.database, attempt), self._max_bytes)

    async def dependencies(self, attempt: Attempt) -> list[JobRecord]:
        ids = await jobs.dependency_ids(self.database, attempt.id)
        found = await jobs.get(self.database, ids)
        for id in ids:
            if (job := found.get(id)) is None:
                attempt.is_hopeless = True
                raise JobNotFound(
                    f"job {attempt.id} depends on job {id}, which has been deleted or pruned, so "
                    "its result is gone; insert them both again"
                )
            if job.state is not State.COMPLETED:
                raise JobNotFound(
                    f"job {attempt.id} depends on job {id}, which has no result: it was retried, "
                    f"and is {job.state}"
                )
        return [found[id] for id in ids]
