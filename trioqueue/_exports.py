"""The public names of the package."""

from trioqueue.app import App, Router
from trioqueue.app.declarations import HandlerDecorator
from trioqueue.app.functions import Function, FunctionDecorator, Insertable, SyncInsertable
from trioqueue.app.jobs import Jobs
from trioqueue.app.kinds import KindOptions, job, untyped
from trioqueue.app.queues import Queues
from trioqueue.app.schedules import Schedules
from trioqueue.app.subscriptions import Topics
from trioqueue.app.sync import SyncApp, SyncJobs, SyncQueues, SyncSchedules, SyncTopics, SyncWorkers
from trioqueue.app.topics import SyncTopic, Topic
from trioqueue.app.workers import Workers
from trioqueue.engine.record.observers import EventStream
from trioqueue.model.durations import Duration
from trioqueue.model.errors import (
    CancelJob,
    ConfigurationError,
    DatabaseUnavailable,
    Discard,
    DuplicateJob,
    InvalidJob,
    JobChanged,
    JobNotFound,
    JobNotOwned,
    MissingExtra,
    PluginError,
    PoolTimeout,
    ProcessFailed,
    SchemaError,
    Skip,
    Snooze,
    StartupError,
    SubscriptionNotFound,
    TrioqueueError,
    UsageError,
)
from trioqueue.model.events import Event, EventType, Metric
from trioqueue.model.filters import JobFilters, States
from trioqueue.model.job import Job, SyncJob
from trioqueue.model.job_args import Call, JobArgs, JobKind
from trioqueue.model.kinds import KeySource
from trioqueue.model.messages import Message, Publish, Published, PublishOptions, SubscriptionInfo
from trioqueue.model.omitted import Omitted
from trioqueue.model.operations import Activity, Finding, WorkerInfo
from trioqueue.model.options import Insert, Inserted, InsertOptions, Key
from trioqueue.model.process_pool import ProcessPool
from trioqueue.model.queues import Queue, QueueStats, Rate
from trioqueue.model.records import AttemptError, JobRecord, Overrun
from trioqueue.model.results import JobFailed
from trioqueue.model.retry import RetryOn, RetryPolicy, backoff
from trioqueue.model.running import current_job
from trioqueue.model.schedules import PeriodicJob, ScheduleInfo, Ticks
from trioqueue.model.settings import HandlerRunner, RunnerName, SettingArguments, Settings
from trioqueue.model.states import State, StateName
from trioqueue.model.steps import StepRecord
from trioqueue.model.unique import Unique
from trioqueue.plugins.base import (
    SUCCESS,
    BatchConnection,
    HookResult,
    InsertBatch,
    InsertParams,
    MiddlewareContext,
    Plugin,
    PluginFunctions,
    Success,
    WorkEndResult,
    plugin,
)
from trioqueue.runtime.resources import Resource, ResourceContext
from trioqueue.runtime.shutdown import Shutdown, ShutdownResult
from trioqueue.store.connection.transactions import Connection

__all__ = [
    "SUCCESS",
    "Activity",
    "App",
    "AttemptError",
    "BatchConnection",
    "Call",
    "CancelJob",
    "ConfigurationError",
    "Connection",
    "DatabaseUnavailable",
    "Discard",
    "DuplicateJob",
    "Duration",
    "Event",
    "EventStream",
    "EventType",
    "Finding",
    "Function",
    "FunctionDecorator",
    "HandlerDecorator",
    "HandlerRunner",
    "HookResult",
    "Insert",
    "InsertBatch",
    "InsertOptions",
    "InsertParams",
    "Insertable",
    "Inserted",
    "InvalidJob",
    "Job",
    "JobArgs",
    "JobChanged",
    "JobFailed",
    "JobFilters",
    "JobKind",
    "JobNotFound",
    "JobNotOwned",
    "JobRecord",
    "Jobs",
    "Key",
    "KeySource",
    "KindOptions",
    "Message",
    "Metric",
    "MiddlewareContext",
    "MissingExtra",
    "Omitted",
    "Overrun",
    "PeriodicJob",
    "Plugin",
    "PluginError",
    "PluginFunctions",
    "PoolTimeout",
    "ProcessFailed",
    "ProcessPool",
    "Publish",
    "PublishOptions",
    "Published",
    "Queue",
    "QueueStats",
    "Queues",
    "Rate",
    "Resource",
    "ResourceContext",
    "RetryOn",
    "RetryPolicy",
    "Router",
    "RunnerName",
    "ScheduleInfo",
    "Schedules",
    "SchemaError",
    "SettingArguments",
    "Settings",
    "Shutdown",
    "ShutdownResult",
    "Skip",
    "Snooze",
    "StartupError",
    "State",
    "StateName",
    "States",
    "StepRecord",
    "SubscriptionInfo",
    "SubscriptionNotFound",
    "Success",
    "SyncApp",
    "SyncInsertable",
    "SyncJob",
    "SyncJobs",
    "SyncQueues",
    "SyncSchedules",
    "SyncTopic",
    "SyncTopics",
    "SyncWorkers",
    "Ticks",
    "Topic",
    "Topics",
    "TrioqueueError",
    "Unique",
    "UsageError",
    "WorkEndResult",
    "WorkerInfo",
    "Workers",
    "backoff",
    "current_job",
    "job",
    "plugin",
    "untyped",
]
