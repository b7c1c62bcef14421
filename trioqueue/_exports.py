"""The public names of the package."""

from trioqueue.app import App, Router
from trioqueue.engine.observers import EventStream
from trioqueue.model.errors import (
    CancelJob,
    ConfigurationError,
    DatabaseUnavailable,
    InvalidJob,
    JobNotFound,
    JobNotOwned,
    PluginError,
    PoolTimeout,
    SchemaError,
    Skip,
    Snooze,
    StartupError,
    TrioqueueError,
    UsageError,
)
from trioqueue.model.events import Event, EventType, Metric
from trioqueue.model.job import Job
from trioqueue.model.kinds import job
from trioqueue.model.options import Insert, Inserted
from trioqueue.model.queues import Queue, QueueStats
from trioqueue.model.records import AttemptError, JobRecord
from trioqueue.model.settings import Settings
from trioqueue.model.states import State
from trioqueue.plugins.base import SUCCESS, InsertBatch, InsertParams, Plugin, plugin
from trioqueue.runtime.resources import Resource
from trioqueue.runtime.shutdown import Shutdown, ShutdownResult

__all__ = [
    "SUCCESS",
    "App",
    "AttemptError",
    "CancelJob",
    "ConfigurationError",
    "DatabaseUnavailable",
    "Event",
    "EventStream",
    "EventType",
    "Insert",
    "InsertBatch",
    "InsertParams",
    "Inserted",
    "InvalidJob",
    "Job",
    "JobNotFound",
    "JobNotOwned",
    "JobRecord",
    "Metric",
    "Plugin",
    "PluginError",
    "PoolTimeout",
    "Queue",
    "QueueStats",
    "Resource",
    "Router",
    "SchemaError",
    "Settings",
    "Shutdown",
    "ShutdownResult",
    "Skip",
    "Snooze",
    "StartupError",
    "State",
    "TrioqueueError",
    "UsageError",
    "job",
    "plugin",
]
