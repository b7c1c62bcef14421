"""Sends a batch of outcomes to the database."""

from collections.abc import Sequence
from typing import Any

from trioqueue.model.job import Job
from trioqueue.model.outcomes import Setback
from trioqueue.model.tracebacks import describe
from trioqueue.store.link import Link
from trioqueue.store.rows import id_array, json_text

# The job; its setback, unless it completed; its encoded result; how long it ran.
Outcome = tuple[Job[Any], Setback | None, bytes | None, float]

# By claim number and id: the state of each job that did not simply complete. "running" means
# that its row is locked, and None that the attempt no longer owns it. Dependants that were
# cancelled in turn have no claim.
Answers = dict[tuple[int | None, int], str | None]


async def save(link: Link, outcomes: Sequence[Outcome]) -> Answers:
    """All are one worker's. Sending them twice is harmless."""
    results, setbacks = {}, {}
    for job, setback, result, _ in outcomes:
        if result is not None:
            results[f"{job._claim.number}:{job.id}"] = result.decode()
        if setback is not None:
            setbacks[f"{job._claim.number}:{job.id}"] = _setback_json(setback)
    rows = await link.run(
        "save_outcomes",
        [
            outcomes[0][0]._claim.worker,
            id_array([outcome[0]._row[0] for outcome in outcomes]),
            id_array([outcome[0]._claim.number for outcome in outcomes]),
            json_text(results) if results else None,
            json_text(setbacks) if setbacks else None,
        ],
    )
    return {(claim, id): state for id, claim, state in rows}


def _setback_json(setback: Setback) -> dict[str, object]:
    fields: dict[str, object] = {
        "cause": setback.cause,
        "state": setback.state,
        "delay": setback.delay,
    }
    if setback.error is not None:
        fields["error"], fields["traceback"] = describe(setback.error)
    return fields
