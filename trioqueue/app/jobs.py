"""`app.jobs`: finding jobs, waiting for them, and changing them by hand."""

import builtins
import math
from time import monotonic
from typing import Unpack

from trioqueue.app.face import Face
from trioqueue.model.checks import check_id, check_int
from trioqueue.model.durations import Duration, to_seconds
from trioqueue.model.errors import InvalidJob, JobNotFound
from trioqueue.model.filters import JobFilters, check_filters
from trioqueue.model.records import JobRecord
from trioqueue.store.rows import id_array, to_record

_LONGEST_PAGE = 10_000
_JOBS_PER_CHANGE = 2_000


class Jobs(Face):
    """Methods that take an id raise `JobNotFound` if no job has it."""

    async def get(self, id: int) -> JobRecord:
        rows = await self._query("get_jobs", [id_array([check_id(id)])])
        if not rows:
            raise _not_found(id)
        return to_record(rows[0])

    async def list(
        self,
        *,
        limit: int = 100,
        after: int | None = None,
        newest_first: bool = False,
        **filters: Unpack[JobFilters],
    ) -> builtins.list[JobRecord]:
        """One page, in the order of ids. For the next, pass the last job's id as `after`."""
        params = check_filters(filters) | {
            "limit": check_int(limit, "limit", InvalidJob, high=_LONGEST_PAGE),
            "after": None if after is None else check_id(after),
        }
        rows = await self._query(
            "list_newest_first" if newest_first else "list_oldest_first", params
        )
        return [to_record(row) for row in rows]

    async def count(self, **filters: Unpack[JobFilters]) -> int:
        """Exact, so its cost grows with the answer; `app.queues.stats()` is quick at any size."""
        [(count,)] = await self._query("count_jobs", check_filters(filters))
        return int(count)

    async def wait(self, id: int, timeout: Duration | None = None) -> JobRecord:
        """The job, once it is completed, cancelled or discarded. May raise `TimeoutError`."""
        seconds = math.inf if timeout is None else to_seconds(timeout, "timeout", InvalidJob)
        record = await self._app._binding.waiting.until_ended(check_id(id), monotonic() + seconds)
        if record is None:
            raise _not_found(id)
        return record

    async def cancel(self, id: int) -> JobRecord:
        """A waiting job ends at once; a running one, when its handler has stopped."""
        await self._cancel([check_id(id)])
        return await self.get(id)

    async def retry(self, id: int) -> JobRecord:
        """Run a waiting job now, or give a finished one at least one more attempt."""
        await self._query("retry_jobs", [id_array([check_id(id)])])
        return await self.get(id)

    async def delete(self, id: int) -> None:
        """Remove a job in any state. If it is running, its handler is cancelled."""
        if not await self._delete([check_id(id)]):
            raise _not_found(id)

    async def cancel_many(self, **filters: Unpack[JobFilters]) -> int:
        """`cancel` every unfinished job that matches. Returns how many."""
        count = 0
        async for ids in self._matching(check_filters(filters) | {"finished": False}):
            await self._cancel(ids)
            count += len(ids)
        return count

    async def retry_many(self, **filters: Unpack[JobFilters]) -> int:
        """`retry` every job that matches. Returns how many."""
        count = 0
        async for ids in self._matching(check_filters(filters)):
            await self._query("retry_jobs", [id_array(ids)])
            count += len(ids)
        return count

    async def delete_many(self, **filters: Unpack[JobFilters]) -> int:
        """`delete` every job that matches. Returns how many."""
        return sum(
            [await self._delete(ids) async for ids in self._matching(check_filters(filters))]
        )

    def _matching(self, filters: dict[str, object]) -> "_Pages":
        return _Pages(self, filters)

    async def _cancel(self, ids: builtins.list[int]) -> None:
        await self._report(await self._query("cancel_jobs", [id_array(ids)]))

    async def _delete(self, ids: builtins.list[int]) -> int:
        return len(await self._query("delete_jobs", [id_array(ids)]))

    async def _report(self, ended: builtins.list[tuple[int]]) -> None:
        host = self._app._binding.host
        if ended and host.observers.wants_outcomes:
            rows = await self._query("ended_jobs", [id_array(id for (id,) in ended)])
            for job, state in host.ended_jobs(rows):
                host.observers.emit(job, state)
                await host.observers.finalize(job, state)


class _Pages:
    """The ids that match, a page at a time. Jobs inserted meanwhile are left out."""

    def __init__(self, jobs: Jobs, filters: dict[str, object]) -> None:
        self._jobs = jobs
        self._params = filters | {"limit": _JOBS_PER_CHANGE, "after": None}

    def __aiter__(self) -> "_Pages":
        return self

    async def __anext__(self) -> list[int]:
        ids = [id for (id,) in await self._jobs._query("ids_newest_first", self._params)]
        if not ids:
            raise StopAsyncIteration
        self._params["after"] = ids[-1]
        return ids


def _not_found(id: int) -> JobNotFound:
    return JobNotFound(f"there is no job {id}; it may have been deleted, or pruned")
