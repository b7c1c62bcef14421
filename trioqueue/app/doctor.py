"""`app.diagnose()`: checks what commonly stops or slows a queue."""

import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import psycopg

from trioqueue.model.errors import SchemaError, StartupError
from trioqueue.model.operations import Finding
from trioqueue.store import diagnostics, queues, suspects, workers
from trioqueue.store.connection.database import Database
from trioqueue.store.connection.listening import delivers
from trioqueue.store.connection.sessions import close_session
from trioqueue.store.schema import check_schema, missing_functions, read_state

_MOST_SKEW = 2.0
_JOBS_CHECKED_PER_QUEUE = 5000
_MOST_NAMED = 5

Verdict = tuple[bool, str]


async def diagnose(database: Database, patience: float) -> list[Finding]:
    async with AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(database.opened(None))
        except StartupError as error:
            return [Finding("connection", False, str(error))]
        doctor = _Doctor(database, patience)
        checks = {
            "connection": doctor.connection,
            "schema": doctor.schema,
            "listen": doctor.listen,
            "clock": doctor.clock,
            "handlers": doctor.handlers,
            "workers": doctor.workers,
            "crashes": doctor.crashes,
            "vacuum": doctor.vacuum,
        }
        return [Finding(name, *await _verdict(check)) for name, check in checks.items()]


async def _verdict(check: Callable[[], Awaitable[Verdict]]) -> Verdict:
    try:
        return await check()
    except StartupError as error:
        return False, str(error)
    except psycopg.Error as error:
        return False, f"could not be checked: {str(error).splitlines()[0]}"


class _Doctor:
    """Each method is one check, and gives whether all is well and what it found."""

    def __init__(self, database: Database, patience: float) -> None:
        self._database = database
        self._patience = patience
        self._has_schema = False

    async def connection(self) -> Verdict:
        server = await diagnostics.server_state(self._database)
        if server.is_read_only:
            return False, f"PostgreSQL {server.version} is read-only here; connect to the primary"
        if not server.is_durable:
            return False, "fsync or synchronous_commit is off, so a crash can lose committed jobs"
        return True, f"PostgreSQL {server.version}"

    async def schema(self) -> Verdict:
        sql = self._database.sql
        async with self._database.borrow() as session:
            await check_schema(session, sql)
            self._has_schema = True
            if missing := await missing_functions(session, sql):
                return False, f'"{sql.schema}" lacks {_some(missing)}; run `trioqueue migrate`'
            version = (await read_state(session, sql)).version
        if await diagnostics.ids_repeat(self._database):
            return False, (
                "the sequence of job ids is behind the stored jobs, as after a logical-replication "
                "cutover, so ids repeat; run `trioqueue migrate`"
            )
        return True, f'"{sql.schema}" is at version {version}'

    async def listen(self) -> Verdict:
        session = await self._database.open_session(listening=True)
        try:
            if await delivers(self._database, session):
                return True, "notifications are delivered"
        finally:
            close_session(session)
        return False, (
            "nothing is delivered, so workers poll; set listen_url to go round the pooler"
        )

    async def clock(self) -> Verdict:
        asked = time.time()
        theirs = (await diagnostics.server_state(self._database)).now
        ours = datetime.fromtimestamp((asked + time.time()) / 2, UTC)
        skew = (ours - theirs).total_seconds()
        found = f"{abs(skew):.3f} s {'ahead of' if skew > 0 else 'behind'} the database's"
        if abs(skew) <= _MOST_SKEW + time.time() - asked:
            return True, f"this machine's is {found}"
        return False, f"this machine's is {found}, and so is any run_at that it works out; use NTP"

    async def handlers(self) -> Verdict:
        self._need_schema()
        found = await queues.unhandled(self._database, most=_JOBS_CHECKED_PER_QUEUE, due_for=0)
        problems = []
        unhandled = await queues.census(self._database, due_for=0)
        if listed := _some(sorted(f"{e.kind} in queue {e.queue}" for e in unhandled)):
            problems.append(
                f"no live worker handles the due jobs of {listed}; start one, or cancel them"
            )
        if listed := _some([f"{e.kind} in queue {e.queue}" for e in found if e.unfit]):
            problems.append(
                f"some due jobs of {listed} are from newer code than any live worker has, whose "
                "log says what it lacks; deploy that code, or name the field in ignored_fields"
            )
        return not problems, ". And ".join(problems) or "every due job has a live worker"

    async def workers(self) -> Verdict:
        self._need_schema()
        if not (found := await workers.problems(self._database)):
            return True, "none reports a problem"
        return False, "; ".join(f"{_some(each.workers)}: {each.problem}" for each in found)

    async def crashes(self) -> Verdict:
        self._need_schema()
        if not (found := await suspects.repeated(self._database)):
            return True, "no unfinished job is suspected of more than one"
        listed = _some([f"job {each.id} ({each.kind})" for each in found])
        return False, (
            f"{listed} may be killing processes; the first: {found[0].suspicion}. See why the "
            'processes die; with runner="process", a job can kill only a child of its own'
        )

    async def vacuum(self) -> Verdict:
        if not (found := await diagnostics.old_snapshots(self._database, self._patience)):
            return True, f"no transaction has been open for over {self._patience:g} s"
        listed = _some(
            [e.name if e.seconds is None else f"{e.name} for {e.seconds:.0f} s" for e in found]
        )
        return False, f"held back by {listed}; the job table grows until that ends"

    def _need_schema(self) -> None:
        if not self._has_schema:
            raise SchemaError("cannot be checked without the schema")


def _some(items: list[str]) -> str:
    more = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
