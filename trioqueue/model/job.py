"""One attempt at a job, as its handler and plugins see it."""

from collections.abc import Awaitable, Callable, Coroutine
from datetime import UTC, datetime
from typing import Any, Protocol, overload

from trioqueue.model.app_type import App
from trioqueue.model.attempt import Attempt, Details, decode_details
from trioqueue.model.codec import from_json
from trioqueue.model.omitted import OMITTED
from trioqueue.model.records import AttemptError, JobRecord

_UNDECODED: Any = object()


class StepRunner(Protocol):
    """Runs the steps of one attempt."""

    async def run(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], conn: object
    ) -> Any: ...


class JobContext(Protocol):
    """The engine's side of a `Job`: decodes its args, and does its database work."""

    @property
    def app(self) -> App: ...

    def decode_args(self, attempt: Attempt, encoded: bytes | str) -> Any: ...

    def run_without_loop[T](self, call: Coroutine[Any, Any, T]) -> T: ...

    async def complete(self, attempt: Attempt, conn: object, result: object) -> None: ...

    def steps_of(self, attempt: Attempt) -> StepRunner: ...

    async def dependencies(self, attempt: Attempt) -> list[JobRecord]: ...


class Job[Args]:
    """An attempt at a job whose args are an `Args`."""

    # Each is decoded only when it is read: most never are.
    _args: Args = _UNDECODED
    _details: Details | None = None
    _metadata: dict[str, Any] | None = None
    _replaced_args: bytes | None = None
    _steps: StepRunner | None = None

    def __init__(self, attempt: Attempt, context: JobContext) -> None:
        self._attempt = attempt
        self._context = context

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.kind} attempt {self.attempt}>"

    @property
    def id(self) -> int:
        return self._attempt.id

    @property
    def kind(self) -> str:
        return self._attempt.kind

    @property
    def args(self) -> Args:
        if self._args is _UNDECODED:
            attempt = self._attempt
            self._args = self._context.decode_args(attempt, self._replaced_args or attempt.args)
        return self._args

    @property
    def encoded_args(self) -> bytes:
        """The args as JSON. A plugin may replace them, for this attempt only."""
        return self._replaced_args or self._attempt.args.encode()

    @encoded_args.setter
    def encoded_args(self, encoded: bytes) -> None:
        self._replaced_args = encoded
        self._args = _UNDECODED

    @property
    def attempt(self) -> int:
        """From 1. Snoozes, interruptions and crashes do not count."""
        return self._attempt.number

    @property
    def max_attempts(self) -> int:
        return self._attempt.max_attempts

    @property
    def priority(self) -> int:
        return self._attempt.priority

    @property
    def run_at(self) -> datetime:
        """When this attempt became due."""
        return datetime.fromtimestamp(self._attempt.run_at, UTC)

    @property
    def created_at(self) -> datetime:
        return datetime.fromtimestamp(self._attempt.created_at, UTC)

    @property
    def started_at(self) -> datetime:
        """When this attempt was claimed, which is less than a second before it began."""
        return datetime.fromtimestamp(self._attempt.claim.claimed_at, UTC)

    @property
    def key(self) -> str | None:
        return self._attempt.key

    @property
    def message_id(self) -> int | None:
        """The id of the Pub/Sub message that this job delivers; `None` for any other job."""
        return self._attempt.message_id

    @property
    def queue(self) -> str:
        return self._attempt.claim.queue

    @property
    def app(self) -> App:
        return self._context.app

    @property
    def crashes(self) -> int:
        """How often its process died when it was known to have started."""
        return self._read_details().crashes

    @property
    def interruptions(self) -> int:
        """How often it was stopped from outside, or may have started just before a crash."""
        return self._read_details().interruptions

    @property
    def tags(self) -> tuple[str, ...]:
        return self._read_details().tags

    @property
    def errors(self) -> list[AttemptError]:
        """The failures of earlier attempts, oldest first."""
        return self._read_details().errors

    @property
    def metadata(self) -> dict[str, Any]:
        if self._metadata is None:
            self._metadata = from_json(self._read_details().metadata)
        return self._metadata

    async def complete(self, conn: object, result: object = None) -> None:
        """Complete the job in `conn`'s transaction, so that it commits with your own rows.

        Raises `JobNotOwned` if this attempt no longer owns the job.
        """
        await self._context.complete(self._attempt, conn, result)

    @overload
    async def step[*Ts, T](
        self, name: str, function: Callable[[*Ts], Awaitable[T]], *args: *Ts, conn: object = ...
    ) -> T: ...

    @overload
    async def step[*Ts, T](
        self, name: str, function: Callable[[*Ts], T], *args: *Ts, conn: object = ...
    ) -> T: ...

    async def step[*Ts](
        self, name: str, function: Callable[[*Ts], Any], *args: *Ts, conn: object = OMITTED
    ) -> Any:
        """Call `function(*args)` and store its result, unless an earlier attempt has.

        The result is read back as the function's return annotation says. If it cannot be stored,
        this raises `InvalidJob`, and a failure of the attempt then discards the job.

        If the function wrote in an open `app.transaction()` or `atomic()`, the step is stored in
        that transaction; otherwise at once. `conn` names a transaction to store it in, and
        `conn=None` stores it at once.
        """
        if self._steps is None:
            self._steps = self._context.steps_of(self._attempt)
        return await self._steps.run(name, function, args, conn)

    async def dependencies(self) -> list[JobRecord]:
        """The jobs of `after=`, in that order, with their results.

        Raises `JobNotFound` if one is gone, and a failure of the attempt then discards the job.
        """
        return await self._context.dependencies(self._attempt)

    def check_cancelled(self) -> None:
        """In a `def` handler: raises if the attempt timed out, was cancelled or interrupted."""
        if (check := self._attempt.check_cancelled) is not None:
            check()

    @property
    def sync(self) -> SyncJob:
        """The async methods, blocking, for a `def` handler."""
        return SyncJob(self, self._context.run_without_loop)

    def _read_details(self) -> Details:
        if self._details is None:
            self._details = decode_details(self._attempt.details or "{}")
        return self._details


class SyncJob:
    """`job.sync`: the async methods of a `Job`, blocking."""

    def __init__(self, job: Job[Any], run: Callable[[Coroutine[Any, Any, Any]], Any]) -> None:
        self._job = job
        self._run = run

    def complete(self, conn: object, result: object = None) -> None:
        self._run(self._job.complete(conn, result))

    def step[*Ts, T](
        self, name: str, function: Callable[[*Ts], T], *args: *Ts, conn: object = OMITTED
    ) -> T:
        result: T = self._run(self._job.step(name, function, *args, conn=conn))
        return result

    def dependencies(self) -> list[JobRecord]:
        records: list[JobRecord] = self._run(self._job.dependencies())
        return records
