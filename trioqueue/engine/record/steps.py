"""`job.step`: runs a function once for a job, however many attempts that takes."""

import inspect
import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, Protocol, TypeVar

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
from trioqueue.store.connection.transactions import OpenTransaction, open_transactions

logger = logging.getLogger("trioqueue")

T = TypeVar("T")

# Stores a step, and says whether that was in a transaction which has yet to commit.
Saver = Callable[[StoredStep], Awaitable[bool]]

_PAUSE_IN_OUTAGE = 0.25


class StepStore(Protocol):
    """Where one attempt's steps are kept."""

    async def load(self, conn: object = None) -> dict[str, StoredStep]:
        """By name, as `conn` sees them."""

    async def begin(self, conn: object) -> Saver:
        """Called just before a step's function."""


class Steps:
    """The steps of one attempt."""

    def __init__(self, attempt: Attempt, store: StepStore, max_bytes: int) -> None:
        self._attempt = attempt
        self._store = store
        self._max_bytes = max_bytes
        self._stored: dict[str, StoredStep] | None = None
        self._begun: set[str] = set()
        self._in_transaction: set[str] = set()

    async def run(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], conn: object
    ) -> Any:
        check_text(name, "a step's name", UsageError)
        if not callable(function):
            raise UsageError(
                f"pass step {name!r} a function and its arguments, not what it returns"
            )
        # A handler may run a transaction again after it has rolled back, with the steps in it.
        if name in self._in_transaction and name not in await self._store.load(conn):
            self._in_transaction.discard(name)
        elif name in self._begun:
            raise UsageError(
                f"step {name!r} was already used in this attempt; give each step its own name, "
                'such as f"page {number}"'
            )
        self._begun.add(name)
        try:
            return await self._run(name, function, args, conn)
        except BaseException as error:
            self._begun.remove(name)  # so that the handler may try a failed step again
            if isinstance(error, InvalidJob):
                raise InvalidJob(f"in step {name!r}: {error}") from error
            raise

    async def _run(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], conn: object
    ) -> Any:
        codec = result_codec(function, name)
        if self._stored is None:
            self._stored = await self._store.load()
        if (stored := self._stored.get(name)) is not None:
            return codec.decode(stored.result, stored.hints)
        save = await self._store.begin(conn)
        result = function(*args)
        if inspect.isawaitable(result):
            result = await result
        try:
            encoded = codec.encode(result, self._max_bytes).decode()
        except InvalidJob:
            self._attempt.is_hopeless = True
            raise
        if await save(StoredStep(name, encoded, codec.hints(result))):
            self._in_transaction.add(name)
        return result


class DatabaseSteps:
    """Stores a step in the transaction that its function wrote in, and otherwise at once."""

    def __init__(self, database: Database, attempt: Attempt) -> None:
        self._database = database
        self._attempt = attempt

    async def load(self, conn: object = None) -> dict[str, StoredStep]:
        access = Access(self._database, conn)
        read = partial(steps.of_job, access, self._attempt.id)
        found = await (read() if access.is_joined else self._through_outages(read))
        return {step.name: step for step in found}

    async def begin(self, conn: object) -> Saver:
        if conn is not OMITTED:
            return partial(self._save, Access(self._database, conn))
        markers = {}
        for block in open_transactions(self._database):
            if block.is_within_reach:
                # One that has already failed can take no write. Each driver has its own error.
                with suppress(Exception):
                    markers[block] = await self._write_marker(block)
        return partial(self._save_where_written, markers)

    async def _save_where_written(
        self, markers: dict[OpenTransaction, str], step: StoredStep
    ) -> bool:
        for block, before in markers.items():
            if block.database is not None and await self._write_marker(block) != before:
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

    async def _through_outages(self, action: Callable[[], Awaitable[T]]) -> T:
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
