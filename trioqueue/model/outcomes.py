"""What each way of ending an attempt means for its job. Free of I/O."""

import logging
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

import msgspec

from trioqueue.model.attempt import Attempt
from trioqueue.model.codec import encode_untyped
from trioqueue.model.durations import to_seconds
from trioqueue.model.errors import CancelJob, Discard, InvalidJob, Snooze, sole_leaf
from trioqueue.model.job import Job
from trioqueue.model.retry import RetryPolicy, default_retry
from trioqueue.model.states import State
from trioqueue.model.tracebacks import free_frames, log_error, start_at_users_code

logger = logging.getLogger("trioqueue")


class Cause(StrEnum):
    """Why an attempt ended."""

    COMPLETED = "completed"
    FAILED = "failed"
    SNOOZED = "snoozed"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    # Claimed, and handed back without having started.
    RELEASED = "released"
    # Handed back, for a process whose code is new enough for its args.
    UNFIT = "unfit"


class NoResult(msgspec.Struct, frozen=True):
    """Stands for a result that cannot be stored. The work is done, so the job still completes."""

    error: str


# As JSON, or None if the handler returned None.
Result = bytes | NoResult | None


class EncodedResult(msgspec.Struct, frozen=True):
    """What a runner gives for a value that it had to encode where the handler ran."""

    result: Result


class AttemptOutcome(msgspec.Struct, eq=False):
    """How an attempt ended, and so the `state` that the database is asked to store."""

    attempt: Attempt
    job: Job[Any]
    # In seconds.
    duration: float = 0.0
    result: Result = None
    cause: Cause = Cause.COMPLETED
    state: State = State.COMPLETED
    # Seconds until the next attempt.
    delay: float = 0.0
    error: BaseException | None = None

    def hand_back(self, cause: Cause) -> AttemptOutcome:
        """The job becomes available again, with no attempt used."""
        self.cause, self.state, self.result = cause, State.AVAILABLE, None
        return self

    def fail(self, error: BaseException, retry: RetryPolicy | None) -> AttemptOutcome:
        """The attempt ended with `error`, which may also be a `Snooze` or a `CancelJob`."""
        attempt = self.attempt
        if (signal := plain_signal(error)) is not error:
            error.__traceback__ = None  # the group is dropped, and must not keep frames alive
        self.error = error = signal
        start_at_users_code(error)
        if isinstance(error, Snooze):
            self.cause, self.state, self.delay = Cause.SNOOZED, State.SCHEDULED, error.delay
            self.error = None
            free_frames(error)  # it is never reported, so nothing else would
        elif isinstance(error, CancelJob):
            self.cause, self.state = Cause.CANCELLED, State.CANCELLED
        elif is_last_failure(attempt, error):
            self.cause, self.state = Cause.FAILED, State.DISCARDED
        else:
            self.cause, self.state = Cause.FAILED, State.RETRYABLE
            self.delay = _retry_delay(self.job, retry)
        return self


def is_last_failure(attempt: Attempt, error: BaseException) -> bool:
    """Whether failing with `error` discards the job."""
    is_final = attempt.is_hopeless or attempt.raised_unlisted or isinstance(error, Discard)
    return is_final or attempt.number >= attempt.max_attempts


def encode_result(result: object, attempt: Attempt, max_bytes: int) -> Result:
    """Logs the reason, if there can be none."""
    if type(result) is EncodedResult:
        return result.result
    try:
        return None if result is None else encode_untyped(result, "the result", max_bytes)
    except InvalidJob as error:
        return without_result(attempt, str(error))
    except Exception as error:  # from the value's own methods, whose message may quote it
        return without_result(attempt, f"reading the result raised {type(error).__name__}")


def without_result(attempt: Attempt, reason: str) -> NoResult:
    message = f"job {attempt.id} ({attempt.kind}) did its work, but has no result: {reason}"
    logger.error("%s", message)
    return NoResult(message)


def plain_signal(error: BaseException) -> BaseException:
    """`Snooze`, `CancelJob` or `Discard` out of the exception group that a nursery put round it."""
    leaf = sole_leaf(error)
    return leaf if isinstance(leaf, Snooze | CancelJob | Discard) else error


def _retry_delay(job: Job[Any], retry: RetryPolicy | None) -> float:
    try:
        answer = retry(job) if retry else None
        if isinstance(answer, datetime):
            answer = max((answer - datetime.now(UTC)).total_seconds(), 0)
        if answer is not None:
            return to_seconds(answer, "its answer", ValueError)
    except BaseException as error:  # plain code, so never a cancellation
        log_error(error, "the retry function of %s failed; using the default delay", job.kind)
    return default_retry(job)


def log_failure(outcome: AttemptOutcome) -> None:
    """Also logs a cancellation that an error led to."""
    attempt, error = outcome.attempt, outcome.error
    if outcome.cause is Cause.FAILED:
        discarded = outcome.state is State.DISCARDED
        fate = "it is discarded" if discarded else f"it runs again in {outcome.delay:.1f} s"
        log_error(
            error,
            "job %d (%s) failed on attempt %d of %d %s; %s",
            attempt.id,
            attempt.kind,
            attempt.number,
            attempt.max_attempts,
            _place_of(attempt),
            f"{fate}, since retry_on does not list that error" if attempt.raised_unlisted else fate,
            level=logging.ERROR if discarded else logging.WARNING,
        )
    elif isinstance(error, CancelJob) and _has_cause(error):
        message = "job %d (%s) was cancelled because of an error %s"
        place = _place_of(attempt)
        log_error(error, message, attempt.id, attempt.kind, place, level=logging.WARNING)


def log_ending(outcome: AttemptOutcome, state: State) -> None:
    """At DEBUG, an attempt that did not fail. `state` is what the database stored."""
    attempt = outcome.attempt
    if outcome.cause is not Cause.RELEASED and state not in (State.RETRYABLE, State.DISCARDED):
        logger.debug(
            "job %d (%s) %s on attempt %d %s, after %.3f s",
            attempt.id,
            attempt.kind,
            state if state.is_final else f"was {outcome.cause}",
            attempt.number,
            _place_of(attempt),
            outcome.duration,
        )


def _place_of(attempt: Attempt) -> str:
    # By its repr, since a key may hold line breaks and a terminal's escapes.
    key = "" if attempt.key is None else f" with key {attempt.key!r}"
    return f"in queue {attempt.claim.queue}{key}"


def _has_cause(error: CancelJob) -> bool:
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    # A cancellation from outside is the engine's doing, not an error.
    return isinstance(cause, Exception)
