"""Which job the calling code works for."""

from contextvars import ContextVar
from typing import Any

from trioqueue.model.errors import UsageError
from trioqueue.model.job import Job

# Set anew for each job, and not read from its slot: a thread or a task that outlives its job must
# never see the slot's next one.
running_job: ContextVar[Job[Any]] = ContextVar("trioqueue.job")


def current_job() -> Job[Any]:
    """The job that is running: in its handler, its plugins, and the tasks that those start.

    Raises `UsageError` anywhere else, as in a plain call of an `@app.function`.
    """
    try:
        return running_job.get()
    except LookupError:
        raise UsageError(
            "no job is running here; call current_job() under a handler, start a thread from there "
            "with contextvars.copy_context().run, and in a test use testing.perform"
        ) from None
