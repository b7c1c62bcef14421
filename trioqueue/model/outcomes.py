"""What each way of ending an attempt means for its job. Free of I/O."""

import logging
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

import attrs

from trioqueue.model.durations import to_seconds
from trioqueue.model.errors import CancelJob, Snooze, sole_leaf
from trioqueue.model.job import Job
from trioqueue.model.retry import RetryPolicy, default_retry
from trioqueue.model.states import State
from trioqueue.model.tracebacks import log_error


class Cause(StrEnum):
    """Why a claimed job did not complete."""

    FAILED = "failed"
    SNOOZED = "snoozed"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    # Claimed, and handed back without having started.
    RELEASED = "released"


@attrs.frozen
class Setback:
    """Any outcome but completion."""

    cause: Cause
    state: State
    delay: float = 0.0
    error: BaseException | None = None


INTERRUPTED = Setback(Cause.INTERRUPTED, State.AVAILABLE)
RELEASED = Setback(Cause.RELEASED, State.AVAILABLE)


def plain_signal(error: BaseException) -> BaseException:
    """`Snooze` or `CancelJob` out of the exception group that a nursery put round it."""
    leaf = sole_leaf(error)
    return leaf if isinstance(leaf, Snooze | CancelJob) else error


def setback_for(job: Job[Any], error: BaseException, retry: RetryPolicy | None) -> Setback:
    error = plain_signal(error)
    if isinstance(error, Snooze):
        return Setback(Cause.SNOOZED, State.SCHEDULED, error.delay)
    if isinstance(error, CancelJob):
        return Setback(Cause.CANCELLED, State.CANCELLED, error=error)
    if job.attempt >= job.max_attempts:
        return Setback(Cause.FAILED, State.DISCARDED, error=error)
    return Setback(Cause.FAILED, State.RETRYABLE, _retry_delay(job, retry), error)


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


def log_failure(job: Job[Any], setback: Setback) -> None:
    if setback.cause is not Cause.FAILED:
        return
    discarded = setback.state is State.DISCARDED
    log_error(
        setback.error,
        "job %d (%s) failed on attempt %d of %d; %s",
        job.id,
        job.kind,
        job.attempt,
        job.max_attempts,
        "it is discarded" if discarded else f"it runs again in {setback.delay:.1f} s",
        level=logging.ERROR if discarded else logging.WARNING,
    )
