"""The states of a job."""

from enum import StrEnum
from typing import Literal

#: A `State`, as a string.
StateName = Literal[
    "pending",
    "scheduled",
    "available",
    "running",
    "retryable",
    "completed",
    "cancelled",
    "discarded",
]


class State(StrEnum):
    """Where a job is in its life. Each is equal to its name, as a string."""

    PENDING = "pending"
    SCHEDULED = "scheduled"
    AVAILABLE = "available"
    RUNNING = "running"
    RETRYABLE = "retryable"
    COMPLETED = "completed"
    CANCELLED = "cancelled"
    DISCARDED = "discarded"

    @property
    def is_final(self) -> bool:
        return self in FINAL_STATES


FINAL_STATES = frozenset({State.COMPLETED, State.CANCELLED, State.DISCARDED})
