"""A job as it is stored, for those who inspect it."""

from datetime import datetime
from typing import Any

import attrs
import msgspec

from trioqueue.model.states import State


@attrs.frozen
class AttemptError:
    """Why an attempt failed, or why the job was cancelled or discarded."""

    attempt: int
    at: datetime
    error: str
    traceback: str = ""

    def __str__(self) -> str:
        return self.error


decode_errors = msgspec.json.Decoder(list[AttemptError]).decode


@attrs.frozen(kw_only=True)
class JobRecord:
    """`args` and `result` are plain JSON, so reading a job needs none of the app's classes."""

    id: int
    kind: str
    queue: str
    state: State
    args: Any
    result: Any
    attempt: int
    max_attempts: int
    crashes: int
    interruptions: int
    priority: int
    key: str | None
    tags: tuple[str, ...]
    metadata: dict[str, Any]
    errors: list[AttemptError]
    created_at: datetime
    run_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    # Of the message that this job delivers, if it does.
    message_id: int | None = None
