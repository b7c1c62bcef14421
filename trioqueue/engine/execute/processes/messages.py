"""What a worker and its child say to each other, after the first message, which names the app."""

from typing import Any

import msgspec

from trioqueue.bridge.processes.errors import PackedError
from trioqueue.bridge.processes.variables import PackedVariables
from trioqueue.model.attempt import Attempt
from trioqueue.model.carriers import Restorer
from trioqueue.model.outcomes import Result

# To the child's listening thread.
STOP_JOB = b"c"
SHUTTING_DOWN = b"s"


class Run(msgspec.Struct):
    """A job for the child, as the worker's plugins have left it."""

    attempt: Attempt
    replaced_args: bytes | None
    metadata: dict[str, Any] | None
    variables: PackedVariables
    restorers: list[Restorer]


class Ready(msgspec.Struct):
    """The child has imported the app."""

    pid: int


class NotReady(msgspec.Struct):
    """The child could not import the app, and exits."""

    error: PackedError


class Ended(msgspec.Struct):
    """How the handler ended, and what it changed of its `Attempt`."""

    result: Result
    error: PackedError | None
    is_completing: bool
    is_hopeless: bool
    # It raised, and left subprocesses, which must not run on beside the next attempt.
    has_leftovers: bool


class Completing(msgspec.Struct):
    """The handler is calling `job.complete`, which holds even if the child then dies."""


class Enter(msgspec.Struct):
    """The job has begun a block that the worker mirrors, by the method of `Mirror` so named."""

    token: int
    method: str
    args: tuple[object, ...]


class Leave(msgspec.Struct):
    """It has left that block."""

    token: int


class BeginShutdown(msgspec.Struct):
    """The handler called `app.shutdown.begin()`."""
