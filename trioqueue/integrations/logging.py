"""Puts the job's id, kind, queue and attempt on every standard log record."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

from trioqueue import App, Job, MiddlewareContext, Plugin

_NO_JOB = dict.fromkeys(["job_id", "job_kind", "job_queue", "job_attempt"])

_current_job: ContextVar[Job[Any] | None] = ContextVar("trioqueue.logged_job", default=None)


class Logging(Plugin):
    """Adds `job_id`, `job_kind`, `job_queue` and `job_attempt` to logs; `None` outside a job.

    Creating one wraps the process's log record factory, so that a format which names those fields
    works from then on, whether or not the app is running.
    """

    def __init__(self) -> None:
        _wrap_record_factory()

    @asynccontextmanager
    async def lifespan(self, app: App) -> AsyncIterator[None]:
        _wrap_record_factory()  # in case someone has replaced it since
        yield

    def work(self, job: Job[Any]) -> MiddlewareContext:
        return _JobLogContext(job)


class _JobLogContext:
    """Sets the current job for one attempt. A generator would cost three times as much."""

    __slots__ = ("_job", "_token")

    def __init__(self, job: Job[Any]) -> None:
        self._job = job

    async def __aenter__(self) -> None:
        self._token = _current_job.set(self._job)

    async def __aexit__(self, *_: object) -> None:
        _current_job.reset(self._token)


class _Fields(dict[str, Any]):
    """A record's `__dict__`. `extra=` refuses any key that is `in` it, so ours say they are not."""

    def __contains__(self, key: object) -> bool:
        return key not in _NO_JOB and super().__contains__(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # whoever unpickles a record need not have this package


def _wrap_record_factory() -> None:
    inner = logging.getLogRecordFactory()
    if isinstance(vars(logging.makeLogRecord({})), _Fields):
        return

    def make_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = inner(*args, **kwargs)
        fields = record.__dict__ = _Fields(_NO_JOB, **vars(record))
        if (job := _current_job.get()) is not None:
            fields.update(
                job_id=job.id, job_kind=job.kind, job_queue=job.queue, job_attempt=job.attempt
            )
        return record

    logging.setLogRecordFactory(make_record)
