"""Checks that what a page showed is still so."""

from trioqueue import App, JobRecord, TrioqueueError
from trioqueue.model.filters import parse_states


class Outdated(TrioqueueError):
    """A request came from a page that is no longer true, so nothing was done."""


async def job_as_shown(app: App, id: int, state: str | None) -> JobRecord:
    """The job, if it is still in `state`. `None` is for an address that no page gave."""
    job = await app.jobs.get(id)
    if job.state not in parse_states(state):
        raise Outdated(f"job {id} is {job.state} by now, so it was left alone; look at it again")
    return job
