"""What happened in a campaign: the journals of its processes, and what the database holds."""

import math
import time
from collections import defaultdict

import attrs

from support.apps import sql
from support.faults import audit, harms, journal
from support.faults.service import OPERATED

_JOBS = """
    select id, kind, state::text, (args::jsonb -> 'batch')::bigint, (args::jsonb -> 'n')::bigint,
           attempt + {crashes} + interruptions, {crashes}, {}
    from trioqueue.{} where queue <> %s
"""
_FINISHED = _JOBS.format(
    "worker_id || ':' || claim, btrim(result, '\"'), date_part('epoch', finished_at)",
    "finished_job",
    crashes="crashes",
)
_UNFINISHED = _JOBS.format("null, null, null", "job", crashes="crashes + coalesce(more_crashes, 0)")
_OPERATED_KINDS = {"twin", "part", "total", "ledger"}


@attrs.define
class Stored:
    id: int
    kind: str
    state: str
    batch: int
    n: int
    # Its attempts, crashes and interruptions.
    allowed_starts: int
    crashes: int
    # The tokens of the attempt that owned it last, and of the one whose result it has.
    owner: str | None
    result: str | None
    finished_at: float | None


@attrs.define
class Run:
    pid: int
    start: float
    id: int
    token: str
    kind: str
    batch: int
    n: int
    end: float = math.inf
    # Whether its process was frozen or cut off alone, and so may overlap its replacement.
    is_excused: bool = False


@attrs.define
class Action:
    """One call of the operator's."""

    start: float
    verb: str
    # The jobs that it may change, and the states in which it may, if not in all.
    ids: list[int]
    states: list[str] | None
    # "at once", "commit" or "roll back"
    ending: str
    # When it was confirmed, and how many jobs it was said to have changed.
    end: float = math.inf
    count: int | None = None
    # Of its transaction, if it had one that committed.
    xid: str | None = None


@attrs.define(kw_only=True)
class Operated:
    """The history of the queue that the operator touches."""

    changes: dict[int, list[audit.Change]] = attrs.Factory(dict)
    runs: list[Run] = attrs.Factory(list)
    actions: list[Action] = attrs.Factory(list)
    # The jobs whose insert was confirmed.
    inserted: set[int] = attrs.Factory(set)
    # The final states that workers reported, as id, token and state.
    told: list[tuple] = attrs.Factory(list)
    # The rows of the step that writes, as id, token and xid, and that step, with its serial first.
    ledger: list[tuple] = attrs.Factory(list)
    steps: list[tuple] = attrs.Factory(list)
    # By id and token, the attempts that ran the other step, and when each knew it to be stored.
    send_ran: set[tuple] = attrs.Factory(set)
    send_stored: dict[tuple, float] = attrs.Factory(dict)


@attrs.define(kw_only=True)
class History:
    """Only `operated` holds jobs that the operator may have touched."""

    operated: Operated
    jobs: dict[int, Stored]
    # In the order of their starts.
    runs: list[Run]
    # Those of the other entries, by name, each as process id, time and fields.
    entries: dict[str, list]
    # By batch, the jobs that its transaction made.
    receipts: dict[int, int]
    effects: list[tuple[int, str]]
    # From this Unix time on, nothing was harmed.
    calm_from: float
    tracebacks: list[str]
    # Those that match no statement that was sent, and so could never have sprung.
    stale_traps: list[bytes]
    pooler_crashes: list[str]


def read_history(rig, calm_from):
    url, offset = rig.server.url, time.time() - time.monotonic()
    rows = sql(url, _FINISHED, [OPERATED]) + sql(url, _UNFINISHED, [OPERATED])
    jobs = {row[0]: Stored(*row) for row in rows}
    for job in jobs.values():
        job.finished_at = job.finished_at and job.finished_at - offset
    runs, entries = {}, defaultdict(list)
    for pid, name, at, *fields in journal.read(rig.folder):
        if name == "start":
            runs.setdefault(tuple(fields[:2]), []).append(Run(pid, at, *fields))
        elif name == "end":
            runs[tuple(fields)][-1].end = at
        else:
            entries[name].append((pid, at, *fields))

    absences = defaultdict(list)
    stalls = [(pid, began, at) for pid, at, began in entries["stalled"]]
    for pid, began, ended in rig.cut_off + stalls:
        # It takes a renewal to find that the lease is lost.
        absences[pid].append((began, ended + rig.lease))
    ordered = sorted((run for same in runs.values() for run in same), key=lambda run: run.start)
    for run in ordered:
        has_end = run.end < math.inf or run.kind in ("limited", "twin") or "@" in run.kind
        run.end = min(run.end, rig.ended_at.get(run.pid, math.inf)) if has_end else run.start
        run.is_excused = any(run.start <= b and a <= run.end for a, b in absences[run.pid])
    return History(
        operated=_read_operated(url, offset, ordered, entries),
        jobs=jobs,
        runs=[run for run in ordered if run.kind not in _OPERATED_KINDS],
        entries=entries,
        receipts=dict(sql(url, "select * from receipt")),
        effects=sql(url, "select * from effect"),
        calm_from=calm_from + offset,
        tracebacks=[process.log for process in rig.processes if _has_crashed(process)],
        pooler_crashes=rig.pooler.crashes if rig.pooler else [],
        stale_traps=[
            trap
            for trap in harms.WORKER_TRAPS + harms.OPERATOR_TRAPS
            if not any(proxy.has_carried(trap) for proxy in rig.proxies)
        ],
    )


def _read_operated(url, offset, runs, entries):
    actions = {number: Action(at, *fields) for _, at, number, *fields in entries["acting"]}
    for _, at, number, count in entries["acted"]:
        actions[number].end, actions[number].count = at, count
    for number, xid in sql(url, "select number, xid::text from action"):
        actions[number].xid = xid
    return Operated(
        changes=audit.read_changes(url, offset),
        runs=[run for run in runs if run.kind in _OPERATED_KINDS],
        actions=list(actions.values()),
        inserted={id for _, _, ids in entries["inserted"] for id in ids},
        told=[entry[2:] for entry in entries["operated finished"]],
        ledger=sql(url, "select id, token, xid::text from ledger"),
        steps=sql(url, "select serial, id, token, xid::text from stored_step order by serial"),
        send_ran={entry[2:] for entry in entries["send ran"]},
        send_stored={(id, token): at for _, at, id, token in entries["send stored"]},
    )


def _has_crashed(process):
    """Failed attempts log tracebacks too, but only an uncaught error's reaches the program."""
    return "in _run_module_as_main" in process.log
