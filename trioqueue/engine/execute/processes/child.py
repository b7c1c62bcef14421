"""One child of the pool, as the worker sees it: its job, its messages, its memory and its end."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import Context, copy_context

import attrs
import trio

from trioqueue.bridge.processes.descendants import describe_exit
from trioqueue.bridge.processes.errors import as_traceback, unpack_error
from trioqueue.bridge.processes.keeper import STACK_SIGNAL
from trioqueue.bridge.processes.kept import END_SECONDS, KeptProcess, open_kept_process
from trioqueue.bridge.processes.logs import PackedRecord, handle_record
from trioqueue.bridge.processes.memory import MemoryGauge
from trioqueue.engine.execute.processes import messages
from trioqueue.model.errors import ProcessFailed
from trioqueue.model.process_pool import ProcessPool, show_size
from trioqueue.model.service import JobClock
from trioqueue.model.tracebacks import log_error

logger = logging.getLogger("trioqueue")

# How long importing the app, or opening a resource, may take without counting towards a timeout.
_SETUP_SECONDS = 60.0


@attrs.frozen(kw_only=True)
class ChildProgram:
    """What each child runs: a `module:function`, and the message that it reads first."""

    entry: str
    greeting: Callable[[], object]


class Mirror:
    """The blocks that a job is inside, in its child, entered here on its behalf."""

    def __init__(self, clock: JobClock, nursery: trio.Nursery) -> None:
        self._clock = clock
        self._nursery = nursery
        self._open: dict[int, ExitStack] = {}

    def enter(self, message: messages.Enter) -> None:
        stack = self._open[message.token] = ExitStack()
        stack.enter_context(getattr(self, message.method)(*message.args))

    def leave(self, token: int) -> None:
        if (stack := self._open.pop(token, None)) is not None:
            stack.close()

    def leave_all(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def paused(self) -> AbstractContextManager[None]:
        return self._clock.paused()

    def waiting_for(self, id: int) -> AbstractContextManager[None]:
        return self._clock.waiting_for(id)

    @contextmanager
    def setting_up(self, what: str) -> Iterator[None]:
        """A pause that ends if it lasts too long, so that a hang meets the job's timeout."""
        scope = trio.CancelScope()

        async def limit() -> None:
            with scope:
                await trio.sleep(_SETUP_SECONDS)
                pause.close()
                logger.warning(
                    "a child process has spent %g s on %s; from now on, that counts towards the "
                    "timeout of its job",
                    _SETUP_SECONDS,
                    what,
                )

        with ExitStack() as pause:
            pause.enter_context(self._clock.paused())
            pause.callback(scope.cancel)
            self._nursery.start_soon(limit)
            yield


@attrs.define(eq=False)
class Call:
    """One job's time with one child."""

    mirror: Mirror
    context: Context = attrs.Factory(copy_context)
    # Set by the answer, or by the end of the child.
    done: trio.Event = attrs.Factory(trio.Event)
    answer: messages.Ended | None = None
    was_sent: bool = False
    is_completing: bool = False


class Child:
    """Its `run` lasts until the process and all that it has started have gone."""

    def __init__(
        self, program: ChildProgram, limits: ProcessPool, begin_shutdown: Callable[[], None]
    ) -> None:
        self.jobs = 0
        # False once it is on its way out.
        self.is_usable = True
        self.ended = trio.Event()
        self._program = program
        self._max_memory = limits.max_memory
        self._begin_shutdown = begin_shutdown
        self._process: KeptProcess | None = None
        self._call: Call | None = None
        self._reported = trio.Event()  # it is ready, or has ended
        self._until_kill = trio.CancelScope()
        self._gauge: MemoryGauge | None = None
        self._while_idle = trio.lowlevel.ParkingLot()
        self._first_memory: int | None = None
        self._failure: ProcessFailed | None = None
        self._notices = b""

    # For the slot that has it.

    async def work(self, call: Call, job: messages.Run) -> None:
        """Returns once the child has answered, or has ended."""
        self._call = call
        if not self._reported.is_set():
            with call.mirror.setting_up("importing the app"):
                await self._reported.wait()
        if self._process is not None and self.is_usable:
            self.jobs += 1
            self._while_idle.unpark()
            await self._process.channel.send(job)
            call.was_sent = True
            await call.done.wait()
        if call.answer is None:
            await self.ended.wait()

    @property
    def died_while_idle(self) -> bool:
        """Whether it had worked before, and ended without reading its latest job."""
        return self.jobs > 1 and self._process is not None and self._process.channel.has_unread

    @property
    def has_leaked(self) -> bool:
        """Whether it keeps half of the memory that was still free after its first job."""
        if self._gauge is None or self._max_memory is None:
            return False
        self._gauge.forget_descendants()
        size = self._gauge.of_child()
        self._first_memory = self._first_memory or size
        return size > min((self._first_memory + self._max_memory) / 2, self._max_memory)

    def tell(self, notice: bytes) -> None:
        if self._process is None:
            self._notices += notice
        else:
            self._process.tell(notice)

    def dismiss(self, within: float) -> None:
        """It exits when it has no job, and is killed if it is still there after `within`."""
        self.is_usable = False
        self._until_kill.deadline = min(self._until_kill.deadline, trio.current_time() + within)
        if self._process is not None:
            self._process.channel.finish()

    def failure(self, message: str | None = None) -> ProcessFailed:
        """Once it has ended without an answer. Its traceback shows where the child was."""
        if (process := self._process) is None:
            return self._failure or ProcessFailed("the job's process did not start")
        doing = "running it" if process.pid else "importing the app"
        message = message or f"the job's process {self.how_it_ended} while {doing}"
        error = self._failure or ProcessFailed(message)
        return error.with_traceback(as_traceback(process.last_stack))

    @property
    def how_it_ended(self) -> str:
        assert self._process is not None
        if self._process.exit_code == -STACK_SIGNAL:  # its keeper's doing, so it had not died
            return "closed its socket to the worker, as os.exec does, and so was killed"
        return describe_exit(self._process.exit_code)

    @property
    def exited_cleanly(self) -> bool:
        return self._process is not None and self._process.exit_code == 0

    # In its own task.

    async def run(self) -> None:
        try:
            async with (
                open_kept_process(self._program.entry) as self._process,
                trio.open_nursery() as self._nursery,
            ):
                self._process.tell(self._notices)
                self._nursery.start_soon(self._kill_when_due, self._process)
                self._nursery.start_soon(self._process.channel.send, self._program.greeting())
                await self._process.channel.receive_all(self._on_message)
                self.is_usable = False
                self._nursery.cancel_scope.cancel()
        except* Exception as errors:  # no memory or descriptor to start it with, say
            self._fail("could not be run", errors.exceptions[0])
        finally:
            self.is_usable = False
            self.ended.set()
            self._reported.set()
            if self._call is not None:
                self._call.done.set()

    async def _kill_when_due(self, process: KeptProcess) -> None:
        with self._until_kill:
            await trio.sleep_forever()
        process.kill()
        await trio.sleep(END_SECONDS)
        self._nursery.cancel_scope.cancel()

    def _on_message(self, message: object) -> None:
        call = self._call
        match message:
            case messages.Ended() if call is not None:
                self._call, call.answer = None, message
                call.done.set()
            case PackedRecord():
                try:
                    (copy_context() if call is None else call.context).run(handle_record, message)
                except Exception as error:  # from one of the program's filters or handlers
                    log_error(error, "a log record of a child process could not be handled")
            case messages.Enter() if call is not None and not self._until_kill.cancel_called:
                call.context.run(call.mirror.enter, message)
            case messages.Leave() if call is not None:
                call.mirror.leave(message.token)
            case messages.Completing() if call is not None:
                call.is_completing = True
            case messages.BeginShutdown():
                self._begin_shutdown()
            case messages.Ready():
                self._on_ready(message.pid)
            case messages.NotReady():
                self._fail("could not import the app", unpack_error(message.error))

    def _on_ready(self, pid: int) -> None:
        assert self._process is not None
        self._process.pid = pid
        if self._max_memory is not None:
            self._gauge = MemoryGauge(pid, self._process.keeper)
            self._check_memory(self._gauge.of_child(), " before its first job")
            self._nursery.start_soon(self._watch_memory, self._gauge)
        self._reported.set()

    async def _watch_memory(self, gauge: MemoryGauge) -> None:
        while self._failure is None:
            if self._call is None:
                await self._while_idle.park()
            size = await gauge.next_reading()
            if self._call is not None:
                self._check_memory(size)

    def _check_memory(self, size: int, when: str = "") -> None:
        if size > (limit := self._max_memory or math.inf):
            self._fail(
                f"was killed for using {show_size(size)}{when}, which is over the max_memory of "
                f"{show_size(int(limit))}"
            )
            self.dismiss(0)

    def _fail(self, what: str, cause: BaseException | None = None) -> None:
        reason = "" if cause is None else f": {type(cause).__name__}: {cause}"
        self._failure = ProcessFailed(f"the job's process {what}{reason}")
        self._failure.__cause__ = cause
