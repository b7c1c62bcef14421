"""`app.jobs`: finding jobs, waiting for them, and changing them by hand."""

import builtins
import math
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Unpack

from trioqueue.app.face import Face
from trioqueue.model.checks import check_id, check_int
from trioqueue.model.codec import from_json
from trioqueue.model.current import using_app
from trioqueue.model.durations import Duration, to_seconds
from trioqueue.model.errors import InvalidJob, JobNotFound
from trioqueue.model.filters import JobFilters, check_filters, no_later_than
from trioqueue.model.records import JobRecord
from trioqueue.model.steps import StepRecord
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
        params = check_filters(filters)
        params["limit"] = check_int(limit, "limit", InvalidJob, high=_LONGEST_PAGE)
        if after is not None and newest_first:
            params = no_later_than(params, check_id(after) - 1)
        elif after is not None:
            params["above"] = check_id(after)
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
        await self._retry([check_id(id)])
        return await self.get(id)

    async def delete(self, id: int) -> None:
        """Remove a job in any state. If it is running, its handler is cancelled."""
        if not await self._delete([check_id(id)]):
            raise _not_found(id)

    async def cancel_many(self, **filters: Unpack[JobFilters]) -> int:
        """`cancel` every unfinished job that matches. Returns how many."""
        return await self._change_all(self._cancel, filters, unfinished=True)

    async def retry_many(self, **filters: Unpack[JobFilters]) -> int:
        """`retry` every job that matches. Returns how many."""
        return await self._change_all(self._retry, filters)

    async def delete_many(self, **filters: Unpack[JobFilters]) -> int:
        """`delete` every job that matches. Returns how many."""
        return await self._change_all(self._delete, filters)

    async def steps(self, id: int) -> builtins.list[StepRecord]:
        """The steps that the job has finished, in that order."""
        rows = await self._query("steps", [check_id(id)])
        return [StepRecord(name, from_json(result), at) for name, result, at in rows]

    async def dependencies(self, id: int, *, limit: int | None = None) -> builtins.list[JobRecord]:
        """The jobs of its `after=`, in that order, but for those that are gone."""
        most = None if limit is None else check_int(limit, "limit", InvalidJob)
        return await self._app._binding.host.dependencies(check_id(id), most)

    async def dependants(self, id: int, *, limit: int = 100) -> builtins.list[JobRecord]:
        """The first jobs that have it in their `after=`."""
        params = [check_id(id), check_int(limit, "limit", InvalidJob, high=_LONGEST_PAGE)]
        ids = [dependant for (dependant,) in await self._query("dependant_ids", params)]
        rows = await self._query("get_jobs", [id_array(ids)])
        return sorted(map(to_record, rows), key=lambda job: job.id)

    async def _change_all(
        self,
        change: Callable[[builtins.list[int]], Awaitable[int]],
        filters: JobFilters,
        *,
        unfinished: bool = False,
    ) -> int:
        """A page at a time, oldest first. Jobs inserted meanwhile are left out."""
        for name, value in filters.items():
            if value is None:
                raise InvalidJob(f"{name} is None; give it a value, or leave it out to mean any")
        params = check_filters(filters) | ({"finished": False} if unfinished else {})
        [(newest,)] = await self._query("newest_id")
        params = no_later_than(params, newest or 0) | {"limit": _JOBS_PER_CHANGE}
        count = 0
        while ids := [id for (id,) in await self._query("oldest_ids", params)]:
            count += await change(ids)
            params["above"] = ids[-1]
        return count

    async def _cancel(self, ids: builtins.list[int]) -> int:
        ended = await self._query("cancel_jobs", [id_array(ids)])
        host = self._app._binding.host
        if ended and host.observers.wants_outcomes:
            rows = await self._query("ended_jobs", [id_array(id for (id,) in ended)])
            with using_app(self._app):
                for job, state in host.ended_jobs(rows):
                    host.observers.emit(job, state)
                    await host.observers.finalize(job, state)
        return len(ids)

    async def _retry(self, ids: builtins.list[int]) -> int:
        await self._query("retry_jobs", [id_array(ids), False])
        return len(ids)

    async def _delete(self, ids: builtins.list[int]) -> int:
        return len(await self._query("delete_jobs", [id_array(ids)]))


def _not_found(id: int) -> JobNotFound:
    return JobNotFound(f"there is no job {id}; it may have been deleted, or pruned")
