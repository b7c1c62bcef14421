"""A job as it is stored, for those who inspect it."""

from datetime import datetime
from functools import partial
from typing import Any, Literal

import attrs
import msgspec

from trioqueue.model.errors import InvalidJob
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
class Overrun:
    """A handler has been asked to stop, and goes on."""

    reason: Literal["timeout", "cancelled"]
    asked_at: datetime
    #: It has run for twice its timeout, and 10 s past it at least.
    stuck: bool = False
    #: Where it was when this was noticed, or when it became stuck.
    stack: str

    def __str__(self) -> str:
        why = "it was cancelled" if self.reason == "cancelled" else "it outlived its timeout"
        return f"asked to stop as {why}, but {'stuck' if self.stuck else 'still running'}"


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
    #: Why a completed job has no result. Reading its `result` raises `InvalidJob` with this.
    result_error: str | None = None
    #: The `WorkerInfo.id` of the worker that is running it, or that ended it.
    worker_id: int | None = None
    #: How it is run for now, if it may be what killed a process.
    suspicion: str | None = None
    #: Set while its handler goes on after being asked to stop.
    overrun: Overrun | None = None


class RecordWithoutResult(JobRecord):
    """A job whose result could not be stored. `None` in its place would be a wrong answer."""

    __slots__ = ()

    @property
    def result(self) -> Any:
        raise InvalidJob(self.result_error)

    @result.setter
    def result(self, _: object) -> None:
        pass

    def __repr__(self) -> str:
        return f"<JobRecord {self.id} {self.kind} {self.state}, with no result>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JobRecord) and fields_of_record(self) == fields_of_record(other)

    def __reduce__(self) -> tuple[Any, ...]:
        # For pickle and copy, which would otherwise read `result`.
        return partial(RecordWithoutResult, **fields_of_record(self)), ()


def fields_of_record(job: JobRecord) -> dict[str, Any]:
    """By name. Never raises: a result that could not be stored is `None`."""
    return {
        name: None if name == "result" and job.result_error else getattr(job, name)
        for name in attrs.fields_dict(JobRecord)
    }
