"""The engine's record of one attempt at a job. Handlers and plugins see it through a `Job`."""

from collections.abc import Callable

import attrs
import msgspec

from trioqueue.model.records import AttemptError


@attrs.frozen(eq=False, kw_only=True)
class Claim:
    """Jobs taken from one queue together. `worker` and `number` fence their results."""

    queue: str
    worker: int
    number: int
    # By the database's clock, as a Unix time.
    claimed_at: float
    # By this process's monotonic clock: a job that has not started by then goes back.
    expires_at: float
    # Other jobs are waiting on these, so their results must not wait for company.
    is_urgent: bool = False


class Details(msgspec.Struct):
    """The fields that most jobs leave empty, which arrive as one JSON value."""

    crashes: int = 0
    interruptions: int = 0
    tags: tuple[str, ...] = ()
    metadata: str = "{}"
    errors: list[AttemptError] = []
    args_hints: str | None = None


decode_details = msgspec.json.Decoder(Details).decode


# Not attrs: one is made for each job, and these take a quarter of the time.
class Attempt(msgspec.Struct, eq=False, gc=False):
    """A claimed job, from its claim until the database has its outcome.

    The fields from `id` to `args_version` are in the order of `attempt_fields` in the SQL.
    """

    claim: Claim
    id: int
    kind: str
    args: str
    number: int
    max_attempts: int
    priority: int
    # Unix times.
    run_at: float
    created_at: float
    key: str | None = None
    details: str | None = None
    message_id: int | None = None
    args_version: int | None = None

    # `job.complete` was called: from then on, only the database knows the outcome.
    is_completing: bool = False
    # The database has taken the job back from this attempt, one way or another.
    is_settled: bool = False
    # The next job of its ordered key was claimed with it.
    has_follower: bool = False
    # Another attempt could only repeat its effects and fail again, so a failure discards the job.
    is_hopeless: bool = False
    # Its handler raised what its kind's `retry_on` leaves out, which discards the job too.
    raised_unlisted: bool = False
    # Why its args are for newer code than this process's, if they are.
    unfit_reason: str | None = None
    # Set by a runner that cannot cancel a handler, but only tell it to stop.
    check_cancelled: Callable[[], None] | None = None

    @property
    def token(self) -> tuple[int, int]:
        """What tells it from every other attempt of its worker."""
        return self.claim.number, self.id
