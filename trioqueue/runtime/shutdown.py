"""`app.shutdown`: how a program hears of a shutdown, starts one, and waits for its end."""

import enum
import threading
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any

import attrs

from trioqueue.bridge.loops import Flag
from trioqueue.model.errors import UsageError
from trioqueue.model.service import Host, inside_work


class ShutdownResult(enum.Enum):
    """How a shutdown ended."""

    SUCCESS = "success"
    TIMEOUT = "timeout"
    FAILED = "failed"

    @property
    def code(self) -> int:
        """The exit code for the process."""
        return 0 if self is ShutdownResult.SUCCESS else 1


@attrs.define(eq=False)
class Progress:
    """How far one run has got. Any thread, and a signal handler, may set its flags."""

    start_ended: Flag = attrs.Factory(Flag)  # whether or not the start succeeded
    begun: Flag = attrs.Factory(Flag)  # a shutdown was asked for
    stopping: Flag = attrs.Factory(Flag)  # no new work is taken on
    hurried: Flag = attrs.Factory(Flag)  # the deadline is now
    program_done: Flag = attrs.Factory(Flag)  # it called drained(), or left the block
    finished: Flag = attrs.Factory(Flag)  # `result` is set
    has_started: bool = False  # everything opened
    cooperative: bool = False  # the program called signal(), so cleanup waits for it
    signalled_at: float | None = None  # time.monotonic() of the first OS signal
    result: ShutdownResult | None = None
    has_failed: bool = False  # a service can work no more
    # Does what SIGTERM does, if this run owns the signals.
    terminate: Callable[[], None] | None = None

    # As a `Host`.

    @property
    def owns_signals(self) -> bool:
        return self.terminate is not None

    @property
    def was_signalled(self) -> bool:
        return self.signalled_at is not None

    def fail(self) -> None:
        assert self.terminate is not None
        self.has_failed = True
        self.terminate()

    # For the runtime.

    def hurry(self) -> None:
        self.hurried.set()
        self.begun.set()

    def release(self) -> None:
        """Begin, and wait no longer for the program."""
        self.program_done.set()
        self.begun.set()

    async def wait_for_result(self) -> ShutdownResult:
        await self.finished.wait()
        assert self.result is not None
        return self.result


@attrs.frozen
class _Signal:
    """What `Shutdown.signal` returns. Unlike a coroutine, it may be awaited twice, or never."""

    _flag: Flag

    def __await__(self) -> Generator[Any]:
        yield from self._flag.wait().__await__()


class Shutdown:
    """The program's side of shutdown. It serves one run after another."""

    def __init__(self) -> None:
        self._progress = Progress()  # of this run, the last one, or (after `signal`) the next
        self._latest: Progress | None = None
        self._running = threading.Lock()

    @property
    def result(self) -> ShutdownResult | None:
        """How the latest run ended; `None` until it has."""
        return None if self._latest is None else self._latest.result

    def signal(self) -> Awaitable[None]:
        """Return an awaitable that resolves when it is time to stop taking on work.

        Calling this makes cleanup wait for `drained()`, or for the deadline. Before `running()`,
        it applies to the next run. Handlers, requests and tasks, which shutdown waits for
        anyway, may call it without that effect.
        """
        if inside_work.get():
            return _Signal(self._progress.stopping)
        if not self._is_running:
            self._prepare_next_run()
        self._progress.cooperative = True
        return _Signal(self._progress.stopping)

    def begin(self) -> None:
        """Start a shutdown, if none has begun, and return at once. Any thread may call this."""
        self._progress.begun.set()

    async def drained(self) -> ShutdownResult:
        """Say that the program's own work is done, and wait for the end of the shutdown."""
        if inside_work.get():
            raise UsageError(
                "drained() would wait for the handler, request, task, resource or plugin that "
                "called it; call app.shutdown.begin() here instead"
            )
        if (progress := self._latest) is None:
            raise UsageError("the app has not run yet; call drained() inside app.running()")
        progress.release()
        return await progress.wait_for_result()

    @property
    def _host(self) -> Host:
        """For the services of the run that is under way."""
        return self._progress

    @property
    def _is_running(self) -> bool:
        return self._running.locked()

    def _prepare_next_run(self) -> None:
        if self._progress is self._latest:
            self._progress = Progress()

    @contextmanager
    def _one_run(self) -> Iterator[Progress]:
        if not self._running.acquire(blocking=False):
            raise UsageError("this app is already running; let that run end before the next")
        try:
            self._prepare_next_run()
            self._latest = self._progress
            yield self._progress
        finally:
            self._running.release()
