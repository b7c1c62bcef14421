"""The public names of the package."""

from trioqueue.app import App, Router
from trioqueue.app.kinds import job, untyped
from trioqueue.app.topics import Topic
from trioqueue.engine.record.observers import EventStream
from trioqueue.model.errors import (
    CancelJob,
    ConfigurationError,
    DatabaseUnavailable,
    DuplicateJob,
    InvalidJob,
    JobChanged,
    JobNotFound,
    JobNotOwned,
    MissingExtra,
    PluginError,
    PoolTimeout,
    SchemaError,
    Skip,
    Snooze,
    StartupError,
    SubscriptionNotFound,
    TrioqueueError,
    UsageError,
)
from trioqueue.model.events import Event, EventType, Metric
from trioqueue.model.job import Job
from trioqueue.model.messages import Message, Publish, Published, SubscriptionInfo
from trioqueue.model.operations import Activity, Finding, WorkerInfo
from trioqueue.model.options import Insert, Inserted
from trioqueue.model.queues import Queue, QueueStats, Rate
from trioqueue.model.records import AttemptError, JobRecord
from trioqueue.model.schedules import PeriodicJob, ScheduleInfo
from trioqueue.model.settings import Settings
from trioqueue.model.states import State
from trioqueue.model.steps import StepRecord
from trioqueue.model.unique import Unique
from trioqueue.plugins.base import SUCCESS, InsertBatch, InsertParams, Plugin, plugin
from trioqueue.runtime.resources import Resource
from trioqueue.runtime.shutdown import Shutdown, ShutdownResult

__all__ = [
    "SUCCESS",
    "Activity",
    "App",
    "AttemptError",
    "CancelJob",
    "ConfigurationError",
    "DatabaseUnavailable",
    "DuplicateJob",
    "Event",
    "EventStream",
    "EventType",
    "Finding",
    "Insert",
    "InsertBatch",
    "InsertParams",
    "Inserted",
    "InvalidJob",
    "Job",
    "JobChanged",
    "JobNotFound",
    "JobNotOwned",
    "JobRecord",
    "Message",
    "Metric",
    "MissingExtra",
    "PeriodicJob",
    "Plugin",
    "PluginError",
    "PoolTimeout",
    "Publish",
    "Published",
    "Queue",
    "QueueStats",
    "Rate",
    "Resource",
    "Router",
    "ScheduleInfo",
    "SchemaError",
    "Settings",
    "Shutdown",
    "ShutdownResult",
    "Skip",
    "Snooze",
    "StartupError",
    "State",
    "StepRecord",
    "SubscriptionInfo",
    "SubscriptionNotFound",
    "Topic",
    "TrioqueueError",
    "Unique",
    "UsageError",
    "WorkerInfo",
    "job",
    "plugin",
    "untyped",
]
