"""What happened in a campaign: the journals of its processes, and what the database holds."""

import math
import time
from collections import defaultdict

import attrs

from support.apps import sql
from support.faults import journal

_JOBS = """
    select id, kind, state::text, (args::jsonb -> 'batch')::bigint, (args::jsonb -> 'n')::bigint,
           attempt + crashes + interruptions, crashes, {}
    from trioqueue.{}
"""
_FINISHED = _JOBS.format(
    "worker_id || ':' || claim, btrim(result, '\"'), date_part('epoch', finished_at)",
    "finished_job",
)
_UNFINISHED = _JOBS.format("null, null, null", "job")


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


@attrs.define(kw_only=True)
class History:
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


def read_history(rig, calm_from):
    url, offset = rig.server.url, time.time() - time.monotonic()
    jobs = {row[0]: Stored(*row) for query in (_FINISHED, _UNFINISHED) for row in sql(url, query)}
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
        has_end = run.end < math.inf or run.kind == "limited" or "@" in run.kind
        run.end = min(run.end, rig.ended_at.get(run.pid, math.inf)) if has_end else run.start
        run.is_excused = any(run.start <= b and a <= run.end for a, b in absences[run.pid])
    return History(
        jobs=jobs,
        runs=ordered,
        entries=entries,
        receipts=dict(sql(url, "select * from receipt")),
        effects=sql(url, "select * from effect"),
        calm_from=calm_from + offset,
        tracebacks=[process.log for process in rig.processes if _has_crashed(process)],
    )


def _has_crashed(process):
    """Failed attempts log tracebacks too, but only an uncaught error's reaches the program."""
    return "in _run_module_as_main" in process.log
