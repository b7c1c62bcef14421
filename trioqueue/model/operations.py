"""What those who operate a service are told about its processes, their work and its database."""

from collections.abc import Mapping
from datetime import datetime

import attrs


@attrs.frozen
class WorkerInfo:
    """One running app. One that is not `live` has lost its lease; its jobs will be rescued."""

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
    #: The longest time, in seconds, from due to claimed, of the jobs claimed in that period.
    longest_wait: float


@attrs.frozen
class Finding:
    """The result of one of the checks of `app.diagnose()`."""

    check: str
    ok: bool
    detail: str
