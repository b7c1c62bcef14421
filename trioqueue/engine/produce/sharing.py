"""Lets inserts that are made at the same time share one statement and one commit.

There is no background task, so this works alike under trio, asyncio and blocking code: the caller
that opens a batch sends it, for itself and for those who join while it waits its turn.
"""

import asyncio
import os
import threading
from contextlib import nullcontext

import psycopg

from trioqueue.bridge.loops import LocalEvent, Loop, current_loop
from trioqueue.bridge.permits import Permits
from trioqueue.model.options import Inserted
from trioqueue.model.service import job_clock
from trioqueue.store import inserts
from trioqueue.store.connection.database import Database
from trioqueue.store.connection.direct import Reply
from trioqueue.store.connection.sessions import OwnSession
from trioqueue.store.inserts import InsertGroup

_MOST_BYTES = 2**19
# So that one connection that has frozen does not hold up every insert.
_LONGEST_WAIT_FOR_TURN = 0.1


class _Batch:
    """The jobs of the callers that share a statement."""

    def __init__(self) -> None:
        # One for each caller. None for one that was cancelled before the batch was sent.
        self.jobs: list[InsertGroup | None] = []
        self.size = 0
        self.is_open = True
        self.done = LocalEvent()
        self.reply = Reply()
        # By each caller's place, once the statement has committed.
        self.answers: dict[int, Inserted] = {}
        self.error: BaseException | None = None


class _Line:
    """Callers that can wait for each other. One batch is sent while the next fills."""

    def __init__(self, asyncio_loop: object) -> None:
        self.asyncio_loop = asyncio_loop
        self.lock = threading.Lock()
        self.turn = Permits(1)
        self.filling: _Batch | None = None


class SharedInserts:
    """For single, plain jobs that commit at once. A caller that is alone waits for nobody."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lines: dict[tuple[int, int, Loop, bool], _Line] = {}

    async def insert(self, job: InsertGroup) -> Inserted:
        clock, line = job_clock.get(), self._line()
        while True:
            with line.lock:
                batch = line.filling
                is_sender = batch is None or not batch.is_open or batch.size > _MOST_BYTES
                if is_sender or batch is None:
                    batch = line.filling = _Batch()
                place = len(batch.jobs)
                batch.jobs.append(job)
                batch.size += job.size
            if is_sender:
                await self._send(line, batch)
            else:
                try:
                    with nullcontext() if clock is None else clock.paused():
                        await batch.done.wait()
                except BaseException:
                    batch.jobs[place] = None
                    raise
            if place in batch.answers:
                return batch.answers[place]
            if batch.error is not None:
                return await self._after_failure(batch, job, is_sender=is_sender)

    def _line(self) -> _Line:
        """Jobs wait for the pool by other rules than requests, so the two never share."""
        loop = current_loop()
        thread = 0 if loop is Loop.NONE else threading.get_ident()
        key = os.getpid(), thread, loop, job_clock.get() is None
        # A loop that has stopped may have left a batch that will never be sent.
        asyncio_loop = asyncio.get_running_loop() if loop is Loop.ASYNCIO else None
        if (line := self._lines.get(key)) is None or line.asyncio_loop is not asyncio_loop:
            line = self._lines[key] = _Line(asyncio_loop)
        return line

    async def _send(self, line: _Line, batch: _Batch) -> None:
        """If its caller is cancelled, and nothing was stored, the others start again."""
        jobs: dict[int, InsertGroup] = {}

        async def store(session: OwnSession) -> None:
            with line.lock:
                batch.is_open, batch.reply = False, Reply()
            jobs.clear()
            jobs.update((place, job) for place, job in enumerate(batch.jobs) if job is not None)
            sent = inserts.merged(jobs.values()) if len(jobs) > 1 else list(jobs.values())
            sql = self._database.sql
            answers = await inserts.insert_plain(session, sql, sent, reply=batch.reply)
            batch.answers = dict(zip(jobs, answers, strict=True))

        has_turn = False
        try:
            has_turn = await line.turn.take(_LONGEST_WAIT_FOR_TURN)
            await self._database.use(store)
        except Exception as error:
            batch.error = error
        except BaseException:
            if batch.reply.value is not None:
                answers = inserts.read_inserted(batch.reply.value)
                batch.answers = dict(zip(jobs, answers, strict=True))
            elif batch.reply.was_sent and not _was_refused(batch.reply.error):
                batch.error = psycopg.OperationalError("the insert's reply was not waited for")
            raise
        finally:
            with line.lock:
                batch.is_open = False
                if line.filling is batch:
                    line.filling = None
            if has_turn:
                line.turn.give()
            batch.done.set()

    async def _after_failure(self, batch: _Batch, job: InsertGroup, *, is_sender: bool) -> Inserted:
        """One job that the server refuses must not fail the others, so each then goes alone."""
        error = batch.error
        assert error is not None
        if batch.reply.was_sent:
            may_go_alone = _was_refused(error) and len(batch.jobs) > 1
        else:
            may_go_alone = not is_sender  # only the sender has tried to get a connection
        if may_go_alone:
            sql = self._database.sql
            [inserted] = await self._database.use(lambda db: inserts.insert_plain(db, sql, [job]))
            return inserted
        raise error if is_sender else psycopg.OperationalError(str(error))


def _was_refused(error: BaseException | None) -> bool:
    """Whether the server stored nothing. After a lost connection, that is unknown."""
    sqlstate = getattr(error, "sqlstate", None) or "08"
    return sqlstate[:2] not in ("08", "57") or isinstance(error, psycopg.errors.QueryCanceled)
