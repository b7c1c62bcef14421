"""Background jobs, Pub/Sub and HTTP in one trio nursery tree, on PostgreSQL."""

# Lazy, so that the command line and the pytest plugin start quickly.
lazy from trioqueue.app import App, Router
lazy from trioqueue.app.declarations import HandlerDecorator
lazy from trioqueue.app.functions import Function, FunctionDecorator, Insertable, SyncInsertable
lazy from trioqueue.app.jobs import Jobs
lazy from trioqueue.app.kinds import KindOptions, job, untyped
lazy from trioqueue.app.queues import Queues
lazy from trioqueue.app.schedules import Schedules
lazy from trioqueue.app.subscriptions import Topics
lazy from trioqueue.app.sync import (
    SyncApp,
    SyncJobs,
    SyncQueues,
    SyncSchedules,
    SyncTopics,
    SyncWorkers,
)
lazy from trioqueue.app.topics import SyncTopic, Topic
lazy from trioqueue.app.workers import Workers
lazy from trioqueue.engine.record.observers import EventStream
lazy from trioqueue.model.durations import Duration
lazy from trioqueue.model.errors import (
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
lazy from trioqueue.model.events import Event, EventType, Metric
lazy from trioqueue.model.filters import JobFilters, States
lazy from trioqueue.model.job import Job, SyncJob
lazy from trioqueue.model.job_args import Call, JobArgs, JobKind
lazy from trioqueue.model.kinds import KeySource
lazy from trioqueue.model.messages import (
    Message,
    Publish,
    Published,
    PublishOptions,
    SubscriptionInfo,
)
lazy from trioqueue.model.omitted import Omitted
lazy from trioqueue.model.operations import Activity, Finding, WorkerInfo
lazy from trioqueue.model.options import Insert, Inserted, InsertOptions, Key
lazy from trioqueue.model.process_pool import ProcessPool
lazy from trioqueue.model.queues import Queue, QueueStats, Rate
lazy from trioqueue.model.records import AttemptError, JobRecord, Overrun
lazy from trioqueue.model.results import JobFailed
lazy from trioqueue.model.retry import RetryOn, RetryPolicy, backoff
lazy from trioqueue.model.running import current_job
lazy from trioqueue.model.schedules import PeriodicJob, ScheduleInfo, Ticks
lazy from trioqueue.model.settings import HandlerRunner, RunnerName, SettingArguments, Settings
lazy from trioqueue.model.states import State, StateName
lazy from trioqueue.model.steps import StepRecord
lazy from trioqueue.model.unique import Unique
lazy from trioqueue.plugins.base import (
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
lazy from trioqueue.runtime.resources import Resource, ResourceContext
lazy from trioqueue.runtime.shutdown import Shutdown, ShutdownResult
lazy from trioqueue.store.connection.transactions import Connection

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
