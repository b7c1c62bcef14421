"""New jobs on their way to the database. Neighbours that share their options travel as one run."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from trioqueue.model.options import Options
from trioqueue.store.rows import json_text

# A job's row, beyond its args and metadata.
_BYTES_PER_JOB = 100
# Small beside a statement, so that statements can end where runs do.
_BYTES_PER_RUN = 2**18
# Bounds the memory that one statement takes on either side.
_BYTES_PER_INSERT = 2**20
# Unique keys are taken in sorted order, against deadlocks, but only within one statement.
_BYTES_PER_GUARDED_INSERT = 64 * 2**20
# What `keep_args` leaves in the job's own row.
_SMALL_ARGS = 1000

# Its options, args, key and unique key.
EncodedJob = tuple[Options, bytes, str | None, str | None]


class Run(Struct):
    options: Options
    args: list[bytes]
    keys: list[str | None]
    unique_keys: list[str | None]
    size: int


def add_jobs(
    runs: list[Run],
    options: Options,
    args: list[bytes],
    keys: list[str | None],
    unique_keys: list[str | None],
) -> None:
    size = sum(map(len, args)) + len(args) * (_BYTES_PER_JOB + len(options.metadata or ""))
    if size > _BYTES_PER_RUN and len(args) > 1:
        for half in slice(len(args) // 2), slice(len(args) // 2, None):
            add_jobs(runs, options, args[half], keys[half], unique_keys[half])
    elif runs and (last := runs[-1]).options == options and last.size + size <= _BYTES_PER_RUN:
        last.args += args
        last.keys += keys
        last.unique_keys += unique_keys
        last.size += size
    else:
        runs.append(Run(options, args, keys, unique_keys, size))


def jobs_in(runs: Sequence[Run]) -> Iterator[EncodedJob]:
    for run in runs:
        for args, key, unique_key in zip(run.args, run.keys, run.unique_keys, strict=True):
            yield run.options, args, key, unique_key


def by_statement(runs: Sequence[Run], *, guarded: bool) -> list[list[Run]]:
    statements: list[list[Run]] = []
    room = 0
    for run in runs:
        if room <= 0:
            statements.append([])
            room = _BYTES_PER_GUARDED_INSERT if guarded else _BYTES_PER_INSERT
        statements[-1].append(run)
        room -= run.size
    return statements


def quickest_insert(runs: Sequence[Run]) -> tuple[str, list[str]]:
    """A query and its parameters, for jobs that are neither unique nor dependent."""
    first = runs[0]
    if len(runs) > 1 or len(first.args) > 1:
        return "insert_jobs", [_to_expand(runs)]
    given, [args], [key] = first.options, first.args, first.keys
    plain = Options(given.kind, given.queue, given.priority, given.max_attempts)
    if given != plain or key is not None or len(args) > _SMALL_ARGS:
        return "insert_one", [_to_expand(runs)]
    numbers = str(given.priority), str(given.max_attempts)
    return "insert_plain", [given.kind, given.queue, *numbers, args.decode()]


def with_count(runs: Sequence[Run]) -> tuple[str, str]:
    """The parameters of the other queries."""
    return _to_expand(runs), str(sum(len(run.args) for run in runs))


def _to_expand(runs: Sequence[Run]) -> str:
    entries = []
    for run in runs:
        entry = replace(run.options, args=b"\x1e".join(run.args).decode())  # never raw in JSON
        if any(run.keys):
            entry = replace(entry, keys=run.keys)
        if any(run.unique_keys):
            entry = replace(entry, unique_keys=",".join([key or "" for key in run.unique_keys]))
        entries.append(entry)
    return json_text(entries)
