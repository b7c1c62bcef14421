"""What those who operate a service are told about its processes, their work and its database."""

from collections.abc import Mapping
from datetime import datetime

import attrs


@attrs.frozen
class WorkerInfo:
    """One running app. One that is not `live` has let its lease lapse, and awaits a rescue."""

    id: int
    #: Its host and process id.
    name: str
    #: From each queue that it works to the kinds that it handles there.
    queues: Mapping[str, list[str]]
    schedules: list[str]
    started_at: datetime
    renewed_at: datetime
    live: bool
    #: The jobs that it has claimed, started or not.
    running: int


@attrs.frozen
class Activity:
    """The attempts that ended in the `seconds` from `start`."""

    start: datetime
    seconds: int
    completed: int
    failed: int
    #: The most seconds for which a job that was claimed then had been due.
    longest_wait: float


@attrs.frozen
class Finding:
    """The result of one of the checks of `app.diagnose()`."""

    check: str
    ok: bool
    detail: str
