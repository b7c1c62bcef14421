"""Stores and reads the results of steps."""

from trioqueue.model.attempt import Attempt
from trioqueue.model.steps import StoredStep
from trioqueue.store.rows import Queryable, fetch, value


async def of_job(db: Queryable, id: int) -> list[StoredStep]:
    """In the order in which they finished."""
    return await fetch(db, StoredStep, "list_steps", [id])


async def save(db: Queryable, attempt: Attempt, step: StoredStep, *, in_transaction: bool) -> bool:
    """False if the attempt no longer owns the job. Outside a transaction it can be repeated."""
    owner = [attempt.claim.worker, attempt.id, attempt.claim.number]
    params = [*owner, step.name, step.result, step.hints, in_transaction]
    return bool(await value(db, "save_step", params))


async def write_marker(db: Queryable) -> str:
    """A value that changes whenever the transaction of `db` writes."""
    return str(await value(db, "write_marker"))
