"""How long a failed job waits."""

import random
from collections.abc import Callable
from datetime import datetime
from typing import Any

from trioqueue.model.durations import MAX_SECONDS, Duration
from trioqueue.model.job import Job

#: Given the job that failed: the wait, the time of the next attempt, or None for the default.
RetryPolicy = Callable[[Job[Any]], Duration | datetime | None]

# Its own generator, so that retries neither follow nor disturb a program's seed.
_jitter = random.Random()


def default_retry(job: Job[Any]) -> float:
    return min(job.attempt**4 * _jitter.uniform(0.9, 1.1), MAX_SECONDS)
