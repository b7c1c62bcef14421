"""`job.step`: runs a function once for a job, however many attempts that takes."""

import inspect
import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, Protocol

import psycopg

from trioqueue.bridge.loops import sleep
from trioqueue.bridge.threads import check_cancelled
from trioqueue.model.attempt import Attempt
from trioqueue.model.checks import check_text
from trioqueue.model.errors import DatabaseUnavailable, InvalidJob, JobNotOwned, UsageError
from trioqueue.model.omitted import OMITTED
from trioqueue.model.service import job_clock
from trioqueue.model.steps import StoredStep, result_codec
from trioqueue.store import steps
from trioqueue.store.connection.access import Access, InSession
from trioqueue.store.connection.database import Database
from trioqueue.store.connection.sessions import is_permanent
from trioqueue.store.connection.transactions import (
    OpenTransaction,
    enclosing_transactions,
    is_streaming,
    open_transactions,
)

logger = logging.getLogger("trioqueue")


# Stores a step, and says whether that was in a transaction which has yet to commit.
Saver = Callable[[StoredStep], Awaitable[bool]]

_PAUSE_IN_OUTAGE = 0.25


class StepStore(Protocol):
    """Where one attempt's steps are kept."""

    async def load(self, conn: object = None) -> dict[str, StoredStep]:
        """By name, as `conn` sees them, or with `OMITTED` any of the caller's transactions."""

    async def begin(self, conn: object) -> Saver:
        """Called just before a step's function."""


class Steps:
    """The steps of one attempt."""

    def __init__(self, attempt: Attempt, store: StepStore, max_bytes: int) -> None:
        self._attempt = attempt
        self._store = store
        self._max_bytes = max_bytes
        self._stored: dict[str, StoredStep] | None = None
        self._running: set[str] = set()
        # With the `app.transaction()` blocks that each was called in.
        self._finished: dict[str, list[OpenTransaction]] = {}
        self._in_transaction: set[str] = set()

    async def run(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], conn: object
    ) -> Any:
        check_text(name, "a step's name", UsageError)
        if not callable(function):
            raise UsageError(
                f"pass step {name!r} a function and its arguments, not what it returns"
            )
        if name in self._running:
            raise _already_used(name)
        self._running.add(name)
        try:
            if name in self._finished:
                await self._prepare_to_repeat(name, conn)
            result = await self._run(name, function, args, conn)
        except InvalidJob as error:
            raise InvalidJob(f"in step {name!r}: {error}") from error
        finally:
            self._running.remove(name)
        self._finished[name] = enclosing_transactions()
        return result

    async def _prepare_to_repeat(self, name: str, conn: object) -> None:
        """A handler may run a transaction again after it has rolled back, with the steps in it."""
        is_retry = any(block.has_rolled_back for block in self._finished[name])
        if name in self._in_transaction:
            # `conn=None` would miss a step that the caller's open transaction holds.
            stored = await self._store.load(OMITTED if conn is None else conn)
            if name in stored:
                if not is_retry:
                    raise _already_used(name)
                self._stored = (self._stored or {}) | {name: stored[name]}
            self._in_transaction.remove(name)
        elif not is_retry:
            raise _already_used(name)
        del self._finished[name]

    async def _run(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], conn: object
    ) -> Any:
        codec = result_codec(function, name)
        if self._stored is None:
            # Another task's step may have been added meanwhile.
            self._stored = await self._store.load() | (self._stored or {})
        if (stored := self._stored.get(name)) is not None:
            return codec.decode(stored.result, stored.hints)
        save = await self._store.begin(conn)
        result = function(*args)
        if inspect.isawaitable(result):
            result = await result
        try:
            encoded, hints = codec.encode(result, self._max_bytes).decode(), codec.hints(result)
        except Exception as error:
            self._attempt.is_hopeless = True
            if isinstance(error, InvalidJob):
                raise
            raise InvalidJob(f"reading the result raised {type(error).__name__}") from error
        step = StoredStep(name, encoded, hints)
        if await save(step):
            self._in_transaction.add(name)
        elif enclosing_transactions():
            self._stored[name] = step  # for a retry of that transaction
        return result


def _already_used(name: str) -> UsageError:
    return UsageError(
        f"step {name!r} was already used in this attempt; give each step its own name, "
        'such as f"page {number}"'
    )


class DatabaseSteps:
    """Stores a step in the transaction that its function wrote in, and otherwise at once."""

    def __init__(self, database: Database, attempt: Attempt) -> None:
        self._database = database
        self._attempt = attempt

    async def load(self, conn: object = None) -> dict[str, StoredStep]:
        if conn is OMITTED:
            blocks = open_transactions(self._database)
            conns = [block.conn for block in blocks if block.can_be_asked] or [None]
        else:
            conns = [conn]
        found = []
        for access in (Access(self._database, each) for each in conns):
            read = partial(steps.of_job, access, self._attempt.id)
            found += await (read() if access.is_joined else self._through_outages(read))
        return {step.name: step for step in found}

    async def begin(self, conn: object) -> Saver:
        if conn is not OMITTED:
            return partial(self._save, Access(self._database, conn))
        markers: dict[OpenTransaction, str | None] = {}
        for block in open_transactions(self._database):
            if is_streaming(block.conn):
                markers[block] = None  # it can write only if the stream ends meanwhile
            elif block.is_within_reach:
                # One that has already failed can take no write. Each driver has its own error.
                with suppress(Exception):
                    markers[block] = await self._write_marker(block)
        return partial(self._save_where_written, markers)

    async def _save_where_written(
        self, markers: dict[OpenTransaction, str | None], step: StoredStep
    ) -> bool:
        for block, before in markers.items():
            if block.can_be_asked and await self._write_marker(block) != before:
                return await self._save(Access(self._database, block.conn), step)
        return await self._save(Access(self._database, None), step)

    async def _write_marker(self, block: OpenTransaction) -> str:
        return await steps.write_marker(InSession(block.session, self._database.sql))

    async def _save(self, access: Access, step: StoredStep) -> bool:
        save = partial(steps.save, access, self._attempt, step, in_transaction=access.is_joined)
        if not await (save() if access.is_joined else self._through_outages(save)):
            raise JobNotOwned(
                f"job {self._attempt.id} was deleted or taken over, so {step.name!r} is not stored"
            )
        return access.is_joined

    async def _through_outages[T](self, action: Callable[[], Awaitable[T]]) -> T:
        """Failing the attempt instead would repeat the step's effect."""
        clock, has_logged = job_clock.get(), False
        while True:
            try:
                return await action()
            except (psycopg.Error, DatabaseUnavailable) as error:
                if is_permanent(error):
                    raise
                if not has_logged:
                    has_logged, reason = True, str(error).partition("\n")[0]
                    logger.info("job %d waits to reach its steps: %s", self._attempt.id, reason)
            with nullcontext() if clock is None else clock.paused():
                await sleep(_PAUSE_IN_OUTAGE)
            check_cancelled()
