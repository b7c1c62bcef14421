"""The first process of `trioqueue run`: it passes signals on, and replaces workers."""

import logging
import os
import signal
from collections.abc import Awaitable, Callable, Collection
from functools import partial

import attrs
import trio

from trioqueue.bridge.processes import descendants
from trioqueue.cli.supervision.child import Child, open_child
from trioqueue.cli.supervision.guardian import USER_SIGNALS, kill_group
from trioqueue.cli.supervision.launch import Launched
from trioqueue.cli.supervision.watchdog import Watchdog
from trioqueue.model.errors import StartupError

logger = logging.getLogger("trioqueue")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
# A worker that lived this long was not in a crash loop.
_STEADY = 10.0
_REAP_EVERY = 1.0
_CLEAR_UP_SECONDS = 2.0


@attrs.frozen(kw_only=True)
class _Ending:
    """How one worker ended."""

    description: str
    code: int = 1
    has_started: bool = False
    # Why the app did not start, if that is known.
    failure: str | None = None
    must_be_replaced: bool = False
    crashed_jobs: int = 0


class Supervisor:
    """Runs workers until it is told to stop. `launch` starts one.

    `spared` are the children that this process had before, which are not its to end.
    """

    def __init__(self, launch: Callable[[], Launched], spared: Collection[int]) -> None:
        self._launch = launch
        self._spared = spared
        self._watchdogs: set[Watchdog] = set()
        self._stopping = trio.Event()
        self._stop_signal: int = signal.SIGTERM
        self._start_failure: str | None = None
        self._code = 0

    async def run_one(self, first: Launched) -> int:
        """Exits as its worker does. Only one that it had to end itself is replaced."""
        return await self._supervise(partial(self._follow_one, first))

    async def run_many(self, count: int, close_port: Callable[[], Awaitable[None]]) -> int:
        """Keeps `count` alive. Gives 0 only if each that was told to stop did so cleanly."""

        async def keep_alive() -> None:
            async with trio.open_nursery() as closing:
                async with trio.open_nursery() as slots:
                    for _ in range(count):
                        slots.start_soon(self._keep_one_alive)
                    await self._stopping.wait()
                    closing.start_soon(close_port)
                closing.cancel_scope.cancel()

        return await self._supervise(keep_alive)

    async def _supervise(self, run_workers: Callable[[], Awaitable[None]]) -> int:
        handlers = dict.fromkeys([signal.SIGINT, signal.SIGTERM, signal.SIGHUP], self._stop)
        handlers |= dict.fromkeys(USER_SIGNALS, self._pass_on) | {signal.SIGTSTP: self._suspend}
        if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:  # by nohup
            del handlers[signal.SIGHUP]
        token = trio.lowlevel.current_trio_token()
        for number in handlers:
            signal.signal(number, lambda n, _: token.run_sync_soon(handlers[signal.Signals(n)], n))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, handlers)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._reap_orphans)
                await run_workers()
                nursery.cancel_scope.cancel()
        finally:
            for number in handlers:  # a repeated signal must not change the exit code
                signal.signal(number, signal.SIG_IGN)
        if self._start_failure is not None:
            raise StartupError(self._start_failure)
        return self._code

    # Signals.

    def _stop(self, number: int) -> None:
        self._stop_signal = number
        self._stopping.set()
        for watchdog in self._watchdogs:
            watchdog.stop(signal.SIGTERM if number == signal.SIGHUP else number)

    def _pass_on(self, number: int) -> None:
        for watchdog in self._watchdogs:
            watchdog.child.send_signal(number)

    def _suspend(self, _: int) -> None:
        """Ctrl+Z. The guardians stay awake, in case this process is killed meanwhile."""
        guardians = self._guardians()
        under = [
            each for each in descendants.descendants(self._spared) if each.pid not in guardians
        ]
        descendants.signal_each(under, signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        descendants.signal_each(under, signal.SIGCONT)

    # Workers.

    async def _follow_one(self, first: Launched) -> None:
        ending = await self._run_worker(first)
        while ending.must_be_replaced and not self._stopping.is_set():
            logger.warning("%s; starting another", ending.description)
            ending = await self._launch_and_run()
        self._start_failure = ending.failure
        self._code = ending.code if ending.code >= 0 else 128 - ending.code
        if self._was_stopped_early(ending):
            self._code = 128 + self._stop_signal
        elif ending.code < 0:
            logger.error("%s", ending.description)
            self._code = 1 if self._stopping.is_set() else self._code

    async def _keep_one_alive(self) -> None:
        pause, is_first = _FIRST_PAUSE, True
        while not self._stopping.is_set():
            born = trio.current_time()
            ending = await self._launch_and_run(announce=True)
            if is_first and not ending.has_started and (ending.code > 0 or ending.failure):
                unexplained = f"{ending.description} before the app had started"
                self._start_failure = self._start_failure or ending.failure or unexplained
                self._stop(signal.SIGTERM)
            is_first = False
            if self._stopping.is_set():
                if ending.code and not (self._start_failure or self._was_stopped_early(ending)):
                    logger.error("%s", ending.description)
                    self._code = 1
            elif ending.code == 0 and ending.has_started:
                logger.info("%s; starting another", ending.description)
                pause = _FIRST_PAUSE
            else:
                # A job can kill only so many processes, and the others must not wait for that.
                if ending.crashed_jobs or trio.current_time() - born >= _STEADY:
                    pause = _FIRST_PAUSE
                logger.warning("%s; starting another in %.1f s", ending.description, pause)
                with trio.move_on_after(pause):
                    await self._stopping.wait()
                pause = min(2 * pause, _LONGEST_PAUSE)

    def _was_stopped_early(self, ending: _Ending) -> bool:
        """By our signal, before it had any work to lose."""
        died_of_it = ending.code == -signal.SIGTERM and not ending.has_started
        return died_of_it and self._stopping.is_set()

    async def _launch_and_run(self, *, announce: bool = False) -> _Ending:
        try:
            launched = self._launch()
        except OSError as error:
            failure = f"a process could not be started: {error}"
            return _Ending(description=failure, failure=failure)
        return await self._run_worker(launched, announce=announce)

    async def _run_worker(self, launched: Launched, *, announce: bool = False) -> _Ending:
        async with open_child(launched) as child:
            self._watchdogs.add(watchdog := Watchdog(child))
            if self._stopping.is_set():
                watchdog.stop(signal.SIGTERM)
            code = await watchdog.run(announce=announce)
            self._watchdogs.remove(watchdog)
            interrupted, crashed_jobs = watchdog.is_past_deadline, 0
            if "code" in child.report or self._clear_up_after_guardian(child):
                crashed_jobs = await child.hand_back_jobs(interrupted=interrupted)
            failure = child.start_failure
            description = f"process {child.pid} {descendants.describe_exit(code)}"
            return _Ending(
                description=f"{description}: {failure}" if failure else description,
                code=code,
                has_started=child.has_started,
                failure=failure,
                must_be_replaced=watchdog.must_be_replaced,
                crashed_jobs=crashed_jobs,
            )

    # Orphans.

    def _guardians(self) -> list[int]:
        return [watchdog.child.guardian.pid for watchdog in self._watchdogs]

    def _clear_up_after_guardian(self, child: Child) -> bool:
        """What was under one that has been killed is now under this process."""
        kill_group(child.pid)
        spared = [*self._spared, *self._guardians()]
        if not (is_clear := descendants.end_descendants(patience=_CLEAR_UP_SECONDS, spared=spared)):
            logger.error("some of what process %d started could not be killed", child.pid)
        return is_clear

    async def _reap_orphans(self) -> None:
        """A container's first process is given all of its orphans."""
        while True:
            await trio.sleep(_REAP_EVERY)
            descendants.reap_orphans(self._guardians())
