"""From a finished job to the value that its handler returned."""

import inspect
from collections.abc import Callable
from typing import Any

from trioqueue.model.codec import to_json
from trioqueue.model.errors import InvalidJob, TrioqueueError
from trioqueue.model.records import JobRecord
from trioqueue.model.states import State
from trioqueue.model.steps import codec_of, return_annotation


class JobFailed(TrioqueueError):
    """A job has no result, since it was discarded or cancelled. `record` holds its errors."""

    def __init__(self, record: JobRecord) -> None:
        super().__init__(record)
        self.record = record

    def __str__(self) -> str:
        job = self.record
        reason = f": {job.errors[-1]}" if job.errors else ""
        return f"job {job.id} ({job.kind}) was {job.state}{reason}"


def read_result(job: JobRecord, annotation: object, handler: Callable[..., Any] | None) -> Any:
    """As `annotation`, or else as the handler's. With neither, it stays plain JSON."""
    if job.state is not State.COMPLETED:
        raise JobFailed(job)
    result = job.result
    if annotation is None and handler is not None:
        annotation = return_annotation(inspect.unwrap(handler), f"the handler of {job.kind}")
    # A handler that returns None may have given its result to `job.complete`.
    if annotation in (None, type(None), Any):
        return result
    try:
        return codec_of(annotation).decode(to_json(result))
    except InvalidJob as error:
        raise InvalidJob(
            f"job {job.id} ({job.kind}) completed, but its {error}; pass type=object for plain JSON"
        ) from None
