"""What the runtime needs from anything that it starts and shuts down."""

from contextlib import AbstractContextManager
from contextvars import Context, ContextVar
from typing import Protocol

import attrs
import trio

from trioqueue.model.current import current_apps, dedicate_to

# True in work that shutdown waits for, which therefore must not wait for shutdown.
inside_work: ContextVar[bool] = ContextVar("trioqueue.inside_work", default=False)


class JobClock(Protocol):
    """Hears what the calling code's job is waiting for, and keeps its timeout."""

    def paused(self) -> AbstractContextManager[None]:
        """For a wait that is not the job's own doing. Safe from any thread."""

    def waiting_for(self, id: int) -> AbstractContextManager[None]:
        """For a wait on another job, so that a deadlock can be seen. Safe from any thread."""


# None outside a job.
job_clock: ContextVar[JobClock | None] = ContextVar("trioqueue.job_clock", default=None)


def begin_work(app: object) -> None:
    """Mark this context, and so all that is started from it, as the work of `app`'s run."""
    inside_work.set(True)
    dedicate_to(app)


def clean_context() -> Context:
    """One that knows the caller's run, and nothing of the program's context variables.

    Jobs and ticks run in copies of it.
    """
    context = Context()
    context.run(begin_work, current_apps()[0])
    return context


@attrs.frozen
class InFlight:
    """One piece of unfinished work, for the log of a shutdown that timed out."""

    description: str
    task: trio.lowlevel.Task | None = None


class Host(Protocol):
    """What a service may ask of the runtime."""

    @property
    def owns_signals(self) -> bool:
        """Whether the process is this run's to end."""

    @property
    def was_signalled(self) -> bool: ...

    def fail(self) -> None:
        """If it `owns_signals`: shut down as on SIGTERM, with the result `FAILED`."""


class Service(Protocol):
    """The runtime calls `run`, `stop_intake`, `drain`, `interrupt` if need be, then `settle`."""

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        """Start, report that, and serve until cancelled, which happens after `settle`."""

    def is_ready(self) -> bool:
        """Whether it can do its work now. Does no I/O."""

    def stop_intake(self) -> None:
        """Start nothing new."""

    async def drain(self) -> None:
        """Return once no work is in flight."""

    def in_flight(self) -> list[InFlight]:
        """What `drain` is still waiting for."""

    def interrupt(self) -> None:
        """Cancel the work in flight."""

    async def settle(self) -> None:
        """Wait for interrupted work to unwind, and save whatever must outlive the process."""
