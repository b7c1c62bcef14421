"""Takes jobs for a worker, and stores how their attempts ended."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat

import msgspec

from trioqueue.model.attempt import Attempt, Claim
from trioqueue.model.outcomes import AttemptOutcome, Cause, NoResult, Result
from trioqueue.model.records import Overrun
from trioqueue.model.states import State
from trioqueue.model.tracebacks import describe
from trioqueue.store.connection.direct import TextParams, call
from trioqueue.store.connection.sessions import Session
from trioqueue.store.rows import Queryable, id_array, json_text, value
from trioqueue.store.sql import Sql

# JSON that only the SQL reads. The worker keeps it from one claim to the next.
Opaque = dict[str, object] | list[object] | None
SavedStates = dict[tuple[int, int], State | None]


class Position(msgspec.Struct, frozen=True, array_like=True):
    """A place in the order in which a queue's jobs start."""

    priority: int
    run_at: float
    id: int


class ClaimRequest(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What to claim from one queue. `claim_request` in the SQL explains each field."""

    queue: str
    kinds: Sequence[str]
    suspects: Sequence[int] | None = None
    wanted: int
    free: int
    runners: Mapping[str, str] | None = None
    sole_runner: str | None = None
    all_started: bool
    start_within: float
    after_priority: int
    after_run_at: float
    after_id: int
    is_rescan: bool
    bookmark: Opaque = None
    survey: Opaque = None
    floors: Opaque = None


class Surveyed(msgspec.Struct):
    """What a survey found of the jobs that the worker cannot take. See `37_survey.sql`."""

    # Both are None if those jobs are too few to matter.
    survey: Opaque
    floors: Opaque
    is_done: bool


class QueueReport(msgspec.Struct, kw_only=True):
    """What a claim found in one queue, besides its jobs."""

    # The database's clock, as a Unix time.
    now: float
    # Changes whenever a transaction leaves its notification to another.
    unannounced: int = 0
    # Someone is waiting for some job to finish.
    awaited: bool = False
    # Seconds until a waiting job falls due, or a rate allows another start.
    due_in: float | None = None
    limited: bool = False
    rated: bool = False
    forbids_prefetch: bool = False
    # Another process was claiming from this limited queue.
    missed_turn: bool = False
    # More jobs have fallen due than one claim makes available.
    unpromoted: bool = False
    more: bool = False
    # Jobs are due, but a limit keeps them waiting.
    held_back: bool = False
    job_bytes: int = 0
    # Where the next claim may start, if that is not just after the last job.
    position: Position | None = None
    # It passed so many jobs that it could not take, that a survey would pay.
    is_crowded: bool = False
    # It stopped among such jobs, having found none to take.
    is_searching: bool = False
    surveyed: Surveyed | None = None
    bookmark: Opaque = None
    ordered: bool = False


class Claimed(msgspec.Struct):
    """One queue's part of the answer to a claim."""

    report: QueueReport
    attempts: list[Attempt]

    @property
    def last_position(self) -> Position | None:
        if not self.attempts:
            return None
        last = self.attempts[-1]
        return Position(last.priority, last.run_at, last.id)


class Saved(msgspec.Struct):
    """The answer to a batch of outcomes."""

    # By token, the state of each job that did not simply complete. `RUNNING` means that its row is
    # locked, so the outcome must be sent again, and None that the attempt no longer owns it.
    states: SavedStates
    # The tokens whose job is in neither table. Their state above is None.
    gone: set[tuple[int, int]]
    cancelled_dependants: list[int]


class EndedJob(msgspec.Struct):
    """A job that finished outside any attempt of this process."""

    attempt: Attempt
    state: State


_decode_report = msgspec.json.Decoder(QueueReport).decode


async def claim(
    db: Queryable,
    worker: int,
    number: int,
    requests: Sequence[ClaimRequest],
    capacities: Mapping[str, int],
    *,
    make_claim: Callable[[ClaimRequest, QueueReport], Claim],
) -> list[Claimed]:
    """An answer for each request, or none at all if the worker's lease or this number is void."""
    params = TextParams(map(json_text, (worker, number, requests, capacities)))
    rows, answers = await db.run("claim_jobs", params), []
    set_aside = [
        id
        for _, _, ids, _, args, *_ in rows
        if ids and None in args
        for id, text in zip(ids, args, strict=True)
        if text is None
    ]
    large_args = await _large_args(db, set_aside)
    for request, (text, turns, ids, *columns) in zip(requests, rows, strict=False):
        report, attempts = _decode_report(text), []
        if ids:
            attempts = list(map(Attempt, repeat(make_claim(request, report)), ids, *columns))
        if set_aside:
            attempts = [attempt for attempt in attempts if _complete_args(attempt, large_args)]
        if turns:
            by_id = {attempt.id: attempt for attempt in attempts}
            attempts = [by_id[id] for id in turns if id in by_id]
        answers.append(Claimed(report, attempts))
    return answers


async def _large_args(db: Queryable, ids: list[int]) -> dict[int, str]:
    rows = await db.run("large_args", TextParams([id_array(ids)])) if ids else []
    return {row[0]: row[1] for row in rows}


def _complete_args(attempt: Attempt, large_args: Mapping[int, str]) -> bool:
    """False if its job has just been deleted."""
    attempt.args = attempt.args or large_args.get(attempt.id, "")
    return bool(attempt.args)


async def void_claim(db: Queryable, worker: int, number: int) -> bool:
    """Undo a claim whose reply was not read. False if it is still in progress."""
    return bool(await value(db, "void_claim", [worker, number]))


async def release_unheld(db: Queryable, worker: int, through: int, held: list[Attempt]) -> None:
    """Hand back the worker's jobs, from claims up to `through`, that are not among `held`."""
    await db.run("release_unheld", [worker, through, *_token_arrays(held)])


async def save_outcomes(
    db: Queryable, outcomes: Sequence[AttemptOutcome], *, may_forget: bool = False
) -> Saved:
    """All must be one worker's. Sending them twice is harmless.

    `may_forget` writes no history for the completed jobs of a queue that keeps none.
    """
    results, incomplete = {}, {}
    for outcome in outcomes:
        if outcome.result is not None:
            results[_key(outcome.attempt)] = _result_json(outcome.result)
        if outcome.cause is not Cause.COMPLETED:
            incomplete[_key(outcome.attempt)] = _outcome_json(outcome)
    params = [
        str(outcomes[0].attempt.claim.worker),
        *_token_arrays([outcome.attempt for outcome in outcomes]),
        json_text(results) if results else None,
        json_text(incomplete) if incomplete else None,
        str(may_forget),
    ]
    saved = Saved({}, set(), [])
    for id, number, state in await db.run("save_outcomes", TextParams(params)):
        if number is None:
            saved.cancelled_dependants.append(id)
        elif state == "gone":
            saved.states[number, id] = None
            saved.gone.add((number, id))
        else:
            saved.states[number, id] = state and State(state)
    return saved


async def abandon(
    db: Queryable, worker: int, outcomes: Sequence[AttemptOutcome], gone_within: float
) -> None:
    """Leaves outcomes to be saved when the lease ends, if those attempts still own their jobs."""
    by_token = {_key(outcome.attempt): _outcome_json(outcome) for outcome in outcomes}
    await db.run("abandon", [json_text(by_token), gone_within, worker])


async def report_overruns(db: Queryable, worker: int, overruns: Mapping[Attempt, Overrun]) -> None:
    """Replaces those that the worker has reported before."""
    by_token = {_key(attempt): overrun for attempt, overrun in overruns.items()}
    await db.run("report_overruns", [json_text(by_token) if by_token else None, worker])


async def complete(session: Session, sql: Sql, attempt: Attempt, result: Result) -> bool:
    """In the session's transaction. False if the attempt no longer owns the job."""
    encoded = None if result is None else json_text(_result_json(result))
    owner = map(str, (attempt.claim.worker, attempt.id, attempt.claim.number))
    return await call(session, sql["complete_job"], *owner, encoded) in ("true", b"true")


async def ended_jobs(db: Queryable, ids: Iterable[int]) -> list[EndedJob]:
    ended = []
    for queue, state, started_at, *fields in await db.run("ended_attempts", [id_array(ids)]):
        claim = Claim(queue=queue, worker=0, number=0, claimed_at=started_at, expires_at=math.inf)
        ended.append(EndedJob(Attempt(claim, *fields), State(state)))
    large_args = await _large_args(db, [job.attempt.id for job in ended if not job.attempt.args])
    return [job for job in ended if _complete_args(job.attempt, large_args)]


def parse_tokens(texts: Iterable[str]) -> list[tuple[int, int]]:
    """From the SQL's form of `Attempt.token`, leaving out whatever is not one."""
    pairs = (text.partition(":") for text in texts)
    return [(int(claim), int(id)) for claim, _, id in pairs if claim.isdecimal() and id.isdecimal()]


def _key(attempt: Attempt) -> str:
    return f"{attempt.claim.number}:{attempt.id}"


def _token_arrays(attempts: list[Attempt]) -> tuple[str, str]:
    ids = id_array([attempt.id for attempt in attempts])
    return ids, id_array([attempt.claim.number for attempt in attempts])


def _result_json(result: bytes | NoResult) -> object:
    return result.decode() if isinstance(result, bytes) else result


def _outcome_json(outcome: AttemptOutcome) -> dict[str, object]:
    fields: dict[str, object] = {"cause": outcome.cause, "state": outcome.state}
    fields["delay"] = outcome.delay
    if outcome.error is not None:
        fields["error"], fields["traceback"] = describe(outcome.error)
    return fields
