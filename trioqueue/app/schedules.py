"""`app.schedules`: the schedules in the database."""

import builtins
from datetime import UTC, datetime

from trioqueue.app.face import Face
from trioqueue.engine.scheduler import args_for
from trioqueue.model.checks import check_known, check_name
from trioqueue.model.current import using_app
from trioqueue.model.errors import InvalidJob, UsageError
from trioqueue.model.options import Inserted
from trioqueue.model.schedules import PeriodicJob, ScheduleInfo


class Schedules(Face):
    async def list(self) -> builtins.list[ScheduleInfo]:
        return [ScheduleInfo(*row) for row in await self._query("list_schedules")]

    async def remove(self, name: str) -> bool:
        """Forget a schedule, if there is one. A process that still declares it brings it back."""
        return bool(await self._query("remove_schedule", [check_name(name, "name", InvalidJob)]))

    async def fire(self, name: str, at: datetime | None = None) -> Inserted | None:
        """Insert now the job of a schedule that this app declares, beside its regular ticks.

        Its args function is given `at`, or else the present. `None` means that it wanted no job.
        """
        declared = {periodic.name: periodic for periodic in self._app._declared(PeriodicJob)}
        check_known([name], declared, "schedule", UsageError)
        with using_app(self._app):
            jobs = await args_for(declared[name], at or datetime.now(UTC))
        inserted = await self._app._binding.inserter.insert(jobs, None, declared[name].options)
        return inserted[0] if inserted else None
