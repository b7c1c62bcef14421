"""What a running app reports to `app.events()` and to its plugins."""

from enum import StrEnum
from typing import Any

import attrs

from trioqueue.model.job import Job
from trioqueue.model.states import State


class EventType(StrEnum):
    """What an `Event` tells of."""

    STARTED = "started"
    COMPLETED = "completed"
    FAILED = "failed"
    DISCARDED = "discarded"
    SNOOZED = "snoozed"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"


EVENT_FOR_STATE = {
    State.RUNNING: EventType.STARTED,
    State.COMPLETED: EventType.COMPLETED,
    State.RETRYABLE: EventType.FAILED,
    State.DISCARDED: EventType.DISCARDED,
    State.SCHEDULED: EventType.SNOOZED,
    State.CANCELLED: EventType.CANCELLED,
    State.AVAILABLE: EventType.INTERRUPTED,
}


@attrs.define
class Event:
    """An attempt started, or `state` was stored for its job."""

    type: EventType
    job: Job[Any]
    state: State
    error: BaseException | None = None
    # Seconds that the attempt ran; None if the job ended outside one, or has only just started.
    duration: float | None = None


@attrs.frozen
class Metric:
    """One measurement of the engine. Durations are in seconds."""

    name: str
    value: float
    queue: str | None = None
