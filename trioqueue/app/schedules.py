"""`app.schedules`: the schedules in the database."""

import builtins
from datetime import UTC, datetime

from trioqueue.app.api import Api
from trioqueue.engine.maintenance.scheduler import args_for
from trioqueue.model.checks import check_known, check_name
from trioqueue.model.current import using_app
from trioqueue.model.errors import InvalidJob, UsageError
from trioqueue.model.omitted import OMITTED
from trioqueue.model.options import Inserted
from trioqueue.model.schedules import PeriodicJob, ScheduleInfo
from trioqueue.store import schedules


class Schedules(Api):
    """Those of every service on the schema, whether or not a process still declares them."""

    async def list(self, *, conn: object = OMITTED) -> builtins.list[ScheduleInfo]:
        """By name."""
        return await schedules.list_all(self._reader(conn))

    async def remove(self, name: str, *, conn: object = None) -> bool:
        """Forget a schedule, if there is one. A process that still declares it brings it back."""
        return await schedules.remove(self._writer(conn), check_name(name, "name", InvalidJob))

    async def fire(
        self, name: str, at: datetime | None = None, *, conn: object = OMITTED
    ) -> Inserted | None:
        """Insert now the job of a schedule that this app declares, beside its regular ticks.

        Its args function is given `at`, or else the present. `None` means that it wanted no job.
        """
        declared = {periodic.name: periodic for periodic in self._app._declared(PeriodicJob)}
        check_known([name], declared, "schedule", UsageError)
        with using_app(self._app):
            jobs = await args_for(declared[name], at or datetime.now(UTC))
        inserted = await self._client.inserter.insert(jobs, conn, declared[name].options)
        return inserted[0] if inserted else None
