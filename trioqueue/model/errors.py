"""The exceptions that trioqueue raises, and those that handlers and plugins raise to it."""

from collections.abc import Iterator
from contextlib import contextmanager

from trioqueue.model.durations import Duration, to_seconds


class TrioqueueError(Exception):
    """The base of every error that trioqueue raises."""


class ConfigurationError(TrioqueueError, ValueError):
    """A setting or a declaration is wrong."""


class UsageError(TrioqueueError, RuntimeError):
    """A call was made at the wrong time or in the wrong place."""


class StartupError(TrioqueueError):
    """Something that the app needs could not be opened."""


class InvalidJob(TrioqueueError, ValueError):
    """Args, options or a result cannot be stored, or stored args no longer fit their class."""

    #: For a job that an insert refused, its place in the batch.
    index: int | None = None


class PluginError(TrioqueueError, TypeError):
    """A plugin is written wrongly."""


class DatabaseUnavailable(StartupError):
    """The database cannot be reached, or refused the connection."""


class SchemaError(StartupError):
    """The schema is missing, is of another version, or cannot be created."""


class PoolTimeout(TrioqueueError, TimeoutError):
    """No pooled connection became free in time."""


class JobNotFound(TrioqueueError, LookupError):
    """No job has this id."""


class JobChanged(TrioqueueError):
    """A job is no longer in the state that a change was meant for, so it was left alone."""


class DuplicateJob(TrioqueueError):
    """A unique job cannot be retried while another job holds its key."""


class SubscriptionNotFound(TrioqueueError, LookupError):
    """The database holds no such subscription."""


class JobNotOwned(TrioqueueError):
    """This attempt no longer owns its job."""


class ProcessFailed(TrioqueueError):
    """The child process of an attempt died, passed `max_memory`, or could not start."""


class Snooze(Exception):
    """Raise in a handler to run the job again after `delay`, without using an attempt."""

    def __init__(self, delay: Duration) -> None:
        self.delay = to_seconds(delay, "Snooze's delay", InvalidJob)
        super().__init__(self.delay)


class CancelJob(Exception):
    """Raise in a handler to end the job as `cancelled`, with no retry."""

    def __init__(self, reason: str = "cancelled by its handler") -> None:
        self.reason = reason
        super().__init__(reason)


class Discard(Exception):
    """Raise in a handler to fail the job for good: it is `discarded`, with attempts to spare."""

    def __init__(self, reason: str = "discarded by its handler") -> None:
        self.reason = reason
        super().__init__(reason)


class Skip(Exception):
    """Raise in middleware, before its `yield`, to skip the operation that it wraps."""


class MissingExtra(StartupError, ImportError):
    """A feature needs packages that are not installed."""


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    """Turns a failed import in the block into an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{error.name} is not installed; install trioqueue with its {name} extra, as "
            f"trioqueue[{name}]"
        ) from error


def sole_leaf(error: BaseException) -> BaseException:
    """The only leaf of an exception group, or `error` itself if there is not exactly one."""
    leaf = error
    while isinstance(leaf, BaseExceptionGroup):
        if len(leaf.exceptions) != 1:
            return error
        leaf = leaf.exceptions[0]
    return leaf
