"""Whether a failed job is tried again, and how long it waits."""

import math
import random
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

import psycopg

from trioqueue.model.durations import MAX_SECONDS, Duration, to_seconds
from trioqueue.model.errors import (
    CancelJob,
    ConfigurationError,
    Discard,
    JobNotOwned,
    PoolTimeout,
    ProcessFailed,
    Snooze,
    StartupError,
)
from trioqueue.model.job import Job

#: Given the job that failed: the wait, the time of the next attempt, or None for the default.
RetryPolicy = Callable[[Job[Any]], Duration | datetime | None]
#: The exceptions that are worth another attempt.
RetryOn = type[BaseException] | Iterable[type[BaseException]]

_DAY = 86_400
# Not the handler's own failures, so `retry_on` has no say in them.
_SIGNALS = Snooze, CancelJob, Discard
# The last is what our calls, and the connections that we lend, raise in an outage.
_OUR_FAILURES = ProcessFailed, StartupError, PoolTimeout, JobNotOwned, psycopg.OperationalError

# Its own generator, so that retries neither follow nor disturb a program's seed.
_jitter = random.Random()


def default_retry(job: Job[Any]) -> float:
    return min(job.attempt**4 * _jitter.uniform(0.9, 1.1), MAX_SECONDS)


def backoff(
    first: Duration, factor: float = 2, *, longest: Duration = _DAY, jitter: float = 0.1
) -> Callable[[Job[Any]], float]:
    """A `retry` function that waits `first`, then `factor` times as long after each failure.

    No wait is over `longest`, by default a day. Each is moved at random by up to the fraction
    `jitter`, so that jobs which failed together do not return together. `factor=1` is a fixed wait.
    Raises `ConfigurationError` for a value out of range.
    """
    start = to_seconds(first, "backoff's first wait", ConfigurationError, zero=False)
    cap = to_seconds(longest, "backoff's longest", ConfigurationError, zero=False)
    if start > cap:
        raise ConfigurationError(
            f"backoff's first wait ({start:g} s) is over its longest ({cap:g} s); raise longest="
        )
    if not (isinstance(factor, int | float) and 1 <= factor < math.inf):
        raise ConfigurationError(f"backoff's factor must be a number from 1 up, not {factor!r}")
    if jitter is True or not (isinstance(jitter, int | float) and 0 <= jitter <= 1):
        raise ConfigurationError(
            f"backoff's jitter must be a fraction from 0 to 1, such as 0.1, not {jitter!r}"
        )

    def retry(job: Job[Any]) -> float:
        try:
            wait = min(start * math.pow(factor, job.attempt - 1), cap)
        except OverflowError:
            wait = cap
        return _jitter.uniform(wait * (1 - jitter), min(wait * (1 + jitter), cap))

    return retry


def check_retry_on(retry_on: RetryOn | None) -> tuple[type[BaseException], ...] | None:
    if retry_on is None:
        return None
    is_several = isinstance(retry_on, Iterable) and not isinstance(retry_on, str | type)
    classes: tuple[Any, ...] = tuple(retry_on) if is_several else (retry_on,)  # type: ignore[arg-type]
    for cls in classes:
        if not (isinstance(cls, type) and issubclass(cls, BaseException)):
            raise ConfigurationError(
                f"retry_on must list classes of exceptions, as in (OSError,), not {cls!r}"
            )
    return classes


def is_unlisted(error: BaseException, retry_on: tuple[type[BaseException], ...]) -> bool:
    """Whether a handler's error, or any in its group, is one that `retry_on` leaves out."""
    if isinstance(error, (*retry_on, *_SIGNALS, *_OUR_FAILURES)):
        return False
    if isinstance(error, BaseExceptionGroup):
        return any(is_unlisted(each, retry_on) for each in error.exceptions)
    return True
