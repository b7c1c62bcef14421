"""`app.jobs`: finding jobs, waiting for them, and changing them by hand."""

import builtins
import math
from collections.abc import Awaitable, Callable, Iterable, Iterator
from datetime import timedelta
from time import monotonic
from typing import Any, Unpack, overload

import attrs

from trioqueue.app.api import Api
from trioqueue.model.checks import check_id, check_int
from trioqueue.model.codec import from_json
from trioqueue.model.durations import Duration, to_seconds
from trioqueue.model.errors import DuplicateJob, InvalidJob, JobChanged, JobNotFound, UsageError
from trioqueue.model.filters import (
    JobFilters,
    Selection,
    States,
    check_bulk_filters,
    check_filters,
    parse_states,
)
from trioqueue.model.omitted import OMITTED
from trioqueue.model.options import Inserted
from trioqueue.model.records import JobRecord
from trioqueue.model.results import read_result
from trioqueue.model.states import FINAL_STATES, State
from trioqueue.model.steps import StepRecord
from trioqueue.store import jobs, steps
from trioqueue.store.connection.access import Access

_LONGEST_PAGE = 10_000
_JOBS_PER_CHANGE = 2_000

# Takes those of some jobs that are in one of some states, and gives the ids that it changed.
Change = Callable[[Access, Iterable[int], frozenset[State]], Awaitable[list[int]]]


class Jobs(Api):
    """Methods that take an id raise `JobNotFound` if no job has it.

    Those that change one job take `state`, the state or states in which you saw it. If it is in
    another by then, they change nothing, and raise `JobChanged`.
    """

    async def get(self, id: int, *, conn: object = OMITTED) -> JobRecord:
        """The job, in any state."""
        return await _get(self._reader(conn), check_id(id))

    async def list(
        self,
        *,
        limit: int = 100,
        after: int | None = None,
        newest_first: bool = False,
        conn: object = OMITTED,
        **filters: Unpack[JobFilters],
    ) -> builtins.list[JobRecord]:
        """One page, in the order of ids. For the next, pass the last job's id as `after`."""
        selection = check_filters(filters)
        check_int(limit, "limit", InvalidJob, high=_LONGEST_PAGE)
        if after is not None and newest_first:
            selection = selection.no_later_than(check_id(after) - 1)
        elif after is not None:
            selection = selection.later_than(check_id(after))
        return await jobs.page(self._reader(conn), selection, limit, newest_first=newest_first)

    async def ids(
        self, *, conn: object = OMITTED, **filters: Unpack[JobFilters]
    ) -> builtins.list[int]:
        """Of all the jobs that match, rising. As the filter `ids`, they limit a change to these."""
        return await jobs.oldest_ids(self._reader(conn), check_filters(filters), None)

    async def count(self, *, conn: object = OMITTED, **filters: Unpack[JobFilters]) -> int:
        """Exact, so its cost grows with the answer; `app.queues.stats()` is quick at any size."""
        return await jobs.count(self._reader(conn), check_filters(filters))

    async def wait(self, id: int, timeout: Duration | None = None) -> JobRecord:
        """The job, once it is completed, cancelled or discarded. May raise `TimeoutError`.

        It never joins a transaction, and raises `UsageError` if the caller's own holds the job up.
        """
        seconds = math.inf if timeout is None else to_seconds(timeout, "timeout", InvalidJob)
        record = await self._client.waiter.until_ended(check_id(id), monotonic() + seconds)
        if record is None:
            raise _not_found(id)
        return record

    @overload
    async def result[T](
        self, job: Inserted[T], type: None = None, timeout: Duration | None = None
    ) -> T: ...

    @overload
    async def result[T](
        self, job: int | Inserted, type: builtins.type[T], timeout: Duration | None = None
    ) -> T: ...

    @overload
    async def result(
        self, job: int | Inserted, type: object = None, timeout: Duration | None = None
    ) -> Any: ...

    async def result(
        self, job: int | Inserted, type: object = None, timeout: Duration | None = None
    ) -> Any:
        """Wait as `wait` does, and give the job's result as `type`.

        That defaults to the handler's return annotation; if this app has neither, the result is
        plain JSON. Raises `JobFailed` if the job was discarded or cancelled, and `InvalidJob` if
        its result could not be stored, or does not fit the type.
        """
        if isinstance(type, int | float | timedelta):
            raise UsageError(f"the second argument of result is a type; write timeout={type!r}")
        record = await self.wait(job.id if isinstance(job, Inserted) else job, timeout)
        handler = self._client.registry.handlers.get(record.kind)
        return read_result(record, type, handler.function if handler else None)

    async def cancel(
        self, id: int, *, state: States | None = None, conn: object = OMITTED
    ) -> JobRecord:
        """A waiting job ends at once; a running one, when its handler has stopped."""
        db, states = self._writer(conn), parse_states(state)
        changed = await self._cancel(db, [check_id(id)], states)
        return await _get(db, id, State if changed else states)

    async def retry(
        self, id: int, *, state: States | None = None, conn: object = OMITTED
    ) -> JobRecord:
        """Run a waiting job now, or give a finished one at least one more attempt.

        Raises `DuplicateJob` for a unique job whose key another job holds.
        """
        db, states = self._writer(conn), parse_states(state)
        changed = await jobs.retry(db, [check_id(id)], states)
        job = await _get(db, id, State if changed else states)
        if not changed and job.state.is_final:
            if (holder := await jobs.holder_of_unique_key(db, id)) is None:
                raise JobChanged(f"job {id}, or a duplicate of it, has just ended; look again")
            raise DuplicateJob(
                f"job {id} is unique, and its duplicate, job {holder}, is unfinished; let that one "
                "do the work, or retry this when it has"
            )
        return job

    async def delete(self, id: int, *, state: States | None = None, conn: object = OMITTED) -> None:
        """Remove a job in any state. If it is running, its handler is cancelled."""
        db = self._writer(conn)
        if not await jobs.delete(db, [check_id(id)], parse_states(state)):
            await _get(db, id, expected=())

    async def cancel_many(
        self, *, all: bool = False, conn: object = OMITTED, **filters: Unpack[JobFilters]
    ) -> int:
        """`cancel` every unfinished job that matches; with no filter, `all=True` is needed.

        Returns how many it changed.
        """
        selection = check_bulk_filters(filters, all)
        unfinished = attrs.evolve(selection, states=selection.states - FINAL_STATES)
        return await change_all(self._writer(conn), self._cancel, unfinished)

    async def retry_many(
        self, *, all: bool = False, conn: object = OMITTED, **filters: Unpack[JobFilters]
    ) -> int:
        """`retry` every job that matches; with no filter, `all=True` is needed.

        Returns how many it changed. It leaves a unique job whose key another job holds.
        """
        return await change_all(self._writer(conn), jobs.retry, check_bulk_filters(filters, all))

    async def delete_many(
        self, *, all: bool = False, conn: object = OMITTED, **filters: Unpack[JobFilters]
    ) -> int:
        """`delete` every job that matches; with no filter, `all=True` is needed.

        Returns how many.
        """
        return await change_all(self._writer(conn), jobs.delete, check_bulk_filters(filters, all))

    async def steps(self, id: int, *, conn: object = OMITTED) -> builtins.list[StepRecord]:
        """The steps that the job has finished, in that order."""
        stored = await steps.of_job(self._reader(conn), check_id(id))
        return [StepRecord(step.name, from_json(step.result), step.finished_at) for step in stored]

    async def dependencies(
        self, id: int, *, limit: int | None = None, conn: object = OMITTED
    ) -> builtins.list[JobRecord]:
        """The jobs of its `after=`, in that order, but for those that are gone."""
        db = self._reader(conn)
        most = None if limit is None else check_int(limit, "limit", InvalidJob)
        return await _in_order(db, await jobs.dependency_ids(db, check_id(id), most))

    async def dependants(
        self, id: int, *, limit: int = 100, conn: object = OMITTED
    ) -> builtins.list[JobRecord]:
        """The first jobs that have it in their `after=`."""
        db, most = self._reader(conn), check_int(limit, "limit", InvalidJob, high=_LONGEST_PAGE)
        return await _in_order(db, await jobs.dependant_ids(db, check_id(id), most))

    async def _cancel(
        self, db: Access, ids: Iterable[int], states: frozenset[State]
    ) -> builtins.list[int]:
        cancelled = await jobs.cancel(db, ids, states, in_transaction=db.is_joined)
        if cancelled.ended:
            await self._client.report_ended(cancelled.ended)
        return cancelled.changed


async def change_all(db: Access, change: Change, selection: Selection) -> int:
    """A page at a time, oldest first. Jobs inserted meanwhile are left out."""
    count = 0
    for part in _in_parts(selection.no_later_than(await jobs.newest_id(db))):
        while ids := await jobs.oldest_ids(db, part, _JOBS_PER_CHANGE):
            count += len(await change(db, ids, part.states))
            part = part.later_than(ids[-1])
    return count


def _in_parts(selection: Selection) -> Iterator[Selection]:
    """So that a long list of ids is not sent again for each page."""
    if selection.ids is None:
        yield selection
        return
    for start in range(0, len(selection.ids), _JOBS_PER_CHANGE):
        yield attrs.evolve(selection, ids=selection.ids[start : start + _JOBS_PER_CHANGE])


async def _get(db: Access, id: int, expected: Iterable[State] = State) -> JobRecord:
    if (job := (await jobs.get(db, [id])).get(id)) is None:
        raise _not_found(id)
    if job.state not in set(expected):
        raise JobChanged(f"job {id} is {job.state} by now, so it was left alone; look at it again")
    return job


async def _in_order(db: Access, ids: list[int]) -> list[JobRecord]:
    found = await jobs.get(db, ids)
    return [found[id] for id in ids if id in found]


def _not_found(id: int) -> JobNotFound:
    return JobNotFound(f"there is no job {id}; it may have been deleted, or pruned")
