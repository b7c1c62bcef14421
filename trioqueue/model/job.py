"""One attempt at a job, as its handler sees it.

It wraps the claimed row and decodes a field only when it is read: most never are.
"""

from collections.abc import Awaitable, Callable, Coroutine
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, TypeVarTuple, overload

import attrs
import msgspec

from trioqueue.model.codec import from_json
from trioqueue.model.records import AttemptError, JobRecord

if TYPE_CHECKING:
    from trioqueue.app import App

Args = TypeVar("Args")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

# id, kind, args, attempt, max_attempts, priority, run_at, created_at, key, details, message_id
Row = tuple[int, str, str, int, int, int, float, float, str | None, str | None, int | None]

_UNDECODED: Any = object()


class Details(msgspec.Struct):
    """The fields that most jobs leave empty; the row holds them as one JSON value."""

    crashes: int = 0
    interruptions: int = 0
    tags: tuple[str, ...] = ()
    metadata: str = "{}"
    errors: list[AttemptError] = []


_decode_details = msgspec.json.Decoder(Details).decode


class Host(Protocol):
    """What a job asks of the engine that runs it."""

    @property
    def app(self) -> "App": ...

    def decode_args(self, kind: str, encoded: bytes | str) -> Any: ...

    def run_blocking(self, call: Coroutine[Any, Any, T]) -> T: ...

    async def complete(self, job: "Job[Any]", conn: object, result: object) -> None: ...

    def new_steps(self) -> "Steps": ...

    async def dependencies(self, id: int) -> list[JobRecord]: ...


class Steps(Protocol):
    async def run(
        self, job: "Job[Any]", name: str, function: Callable[..., Any], *args: Any
    ) -> Any: ...


@attrs.frozen(eq=False)
class Claim:
    """Jobs taken from one queue together. `worker` and `number` fence their results."""

    host: Host
    queue: str
    worker: int
    number: int
    # By the database's clock, as a Unix time.
    claimed_at: float
    # By this process's monotonic clock.
    received_at: float


class Job(Generic[Args]):
    """An attempt at a job whose args are an `Args`."""

    _args: Args = _UNDECODED
    _replaced_args: bytes | None = None
    _details: Details | None = None
    _metadata: dict[str, Any] | None = None
    # Set by `complete`: from then on, only the database knows the outcome.
    _completing = False
    # Set once the database has taken the job back from this attempt, one way or another.
    _is_settled = False
    _steps: Steps | None = None
    _check_cancelled: Callable[[], None] | None = None

    def __init__(self, row: Row, claim: Claim) -> None:
        self._row = row
        self._claim = claim

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.kind} attempt {self.attempt}>"

    @property
    def id(self) -> int:
        return self._row[0]

    @property
    def kind(self) -> str:
        return self._row[1]

    @property
    def args(self) -> Args:
        if self._args is _UNDECODED:
            row = self._row
            self._args = self._claim.host.decode_args(row[1], self._replaced_args or row[2])
        return self._args

    @property
    def encoded_args(self) -> bytes:
        """The args as JSON. A plugin may replace them, for this attempt only."""
        return self._replaced_args or self._row[2].encode()

    @encoded_args.setter
    def encoded_args(self, encoded: bytes) -> None:
        self._replaced_args = encoded
        self._args = _UNDECODED

    @property
    def attempt(self) -> int:
        """From 1. Snoozes, interruptions and crashes do not count."""
        return self._row[3]

    @property
    def max_attempts(self) -> int:
        return self._row[4]

    @property
    def priority(self) -> int:
        return self._row[5]

    @property
    def run_at(self) -> datetime:
        """When this attempt became due."""
        return datetime.fromtimestamp(self._row[6], UTC)

    @property
    def created_at(self) -> datetime:
        return datetime.fromtimestamp(self._row[7], UTC)

    @property
    def started_at(self) -> datetime:
        """When this attempt was claimed, which is less than a second before it began."""
        return datetime.fromtimestamp(self._claim.claimed_at, UTC)

    @property
    def key(self) -> str | None:
        return self._row[8]

    @property
    def message_id(self) -> int | None:
        """Of the message that this job delivers, if it does."""
        return self._row[10]

    @property
    def queue(self) -> str:
        return self._claim.queue

    @property
    def app(self) -> "App":
        return self._claim.host.app

    @property
    def crashes(self) -> int:
        return self._read_details().crashes

    @property
    def interruptions(self) -> int:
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
        await self._claim.host.complete(self, conn, result)

    @overload
    async def step(self, name: str, function: Callable[[*Ts], Awaitable[T]], *args: *Ts) -> T: ...

    @overload
    async def step(self, name: str, function: Callable[[*Ts], T], *args: *Ts) -> T: ...

    async def step(self, name: str, function: Callable[[*Ts], Any], *args: *Ts) -> Any:
        """Call `function(*args)` and store its result, unless an earlier attempt has.

        The result is read back as the function's return annotation says.
        """
        if self._steps is None:
            self._steps = self._claim.host.new_steps()
        return await self._steps.run(self, name, function, *args)

    async def dependencies(self) -> list[JobRecord]:
        """The jobs of `after=`, in that order, with their results."""
        return await self._claim.host.dependencies(self.id)

    def check_cancelled(self) -> None:
        """In a `def` handler: raises if the attempt timed out, was cancelled or interrupted."""
        if (check := self._check_cancelled) is not None:
            check()

    @property
    def sync(self) -> "SyncJob":
        """The async methods, blocking, for a `def` handler."""
        return SyncJob(self)

    def _read_details(self) -> Details:
        if self._details is None:
            self._details = _decode_details(self._row[9] or "{}")
        return self._details


class SyncJob:
    def __init__(self, job: Job[Any]) -> None:
        self._job = job
        self._run = job._claim.host.run_blocking

    def complete(self, conn: object, result: object = None) -> None:
        self._run(self._job.complete(conn, result))

    def step(self, name: str, function: Callable[[*Ts], T], *args: *Ts) -> T:
        return self._run(self._job.step(name, function, *args))

    def dependencies(self) -> list[JobRecord]:
        return self._run(self._job.dependencies())
