"""`trioqueue run --processes N`: keeps N children alive, and stops them together."""

import logging
import signal
import socket
from collections.abc import Sequence

import trio

from trioqueue.cli.children import Child, open_child
from trioqueue.model.errors import StartupError
from trioqueue.model.settings import Settings
from trioqueue.runtime.signals import FORCED_EXIT_SECONDS, STOP_SIGNALS

logger = logging.getLogger("trioqueue")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
# A child that lived this long was not in a crash loop.
_STEADY = 10.0
# A child forces its own exit. This is for one that cannot.
_KILL_MARGIN = FORCED_EXIT_SECONDS + 1


class Supervisor:
    """Keeps several processes of an app alive, and passes signals on to them.

    It owns `listener`, so that connections wait in its queue while a child is replaced.
    """

    def __init__(
        self, arguments: Sequence[str], settings: Settings, listener: socket.socket | None
    ) -> None:
        self._arguments = arguments
        self._settings = settings
        self._listener = listener
        self._patience = (
            settings.keep_accepting + settings.shutdown_timeout + settings.flush_grace
        ) + _KILL_MARGIN
        self._children: set[Child] = set()
        self._stopping = trio.Event()
        self._waiting = trio.CancelScope()
        self._start_failure: str | None = None
        self._clean = True

    async def run(self, processes: int) -> int:
        """The exit code: 0 only if every child that was told to stop did so cleanly."""
        token = trio.lowlevel.current_trio_token()
        for number in STOP_SIGNALS:
            signal.signal(number, lambda number, _: token.run_sync_soon(self._stop, number))
        try:
            async with trio.open_nursery() as nursery:
                if self._listener is not None:
                    nursery.start_soon(self._release_port, self._listener)
                with self._waiting:
                    async with trio.open_nursery() as slots:
                        for _ in range(processes):
                            slots.start_soon(self._keep_one_alive)
                nursery.cancel_scope.cancel()
        finally:
            for number in STOP_SIGNALS:  # a repeated signal must not change the exit code
                signal.signal(number, signal.SIG_IGN)
        if self._start_failure is not None:
            raise StartupError(self._start_failure)
        return 0 if self._clean else 1

    def _stop(self, number: int) -> None:
        if not self._stopping.is_set():
            self._stopping.set()
            self._waiting.relative_deadline = self._patience
        for child in self._children:
            # Ctrl+C would give a traceback in a child that is still importing.
            child.process.send_signal(number if child.has_started else signal.SIGTERM)

    async def _release_port(self, listener: socket.socket) -> None:
        """Close the port to new clients just before the children take the last ones from it."""
        from trioqueue.runtime.http.listener import HANDSHAKE_SECONDS, refuse_new_connections

        await self._stopping.wait()
        await trio.sleep(max(self._settings.keep_accepting - HANDSHAKE_SECONDS, 0))
        refuse_new_connections(listener, self._settings)
        listener.close()

    async def _keep_one_alive(self) -> None:
        pause, is_first = _FIRST_PAUSE, True
        while not self._stopping.is_set():
            born = trio.current_time()
            try:
                failure, ending = await self._run_child()
            except OSError as error:
                failure = ending = f"a process could not be started: {error}"
            if is_first and failure is not None:
                self._start_failure = self._start_failure or failure
                self._stop(signal.SIGTERM)
            if self._stopping.is_set():
                return
            if trio.current_time() - born >= _STEADY:
                pause = _FIRST_PAUSE
            logger.warning("%s; starting another in %.1f s", ending, pause)
            with trio.move_on_after(pause):
                await self._stopping.wait()
            pause, is_first = min(2 * pause, _LONGEST_PAUSE), False

    async def _run_child(self) -> tuple[str | None, str]:
        """Why it failed to start, if it did, and how it ended."""
        async with open_child(self._arguments, self._listener) as child:
            pid = child.process.pid
            logger.info("started process %d", pid)
            self._children.add(child)
            if self._stopping.is_set():
                child.process.terminate()
            try:
                code = await child.process.wait()
            except trio.Cancelled:
                logger.error("process %d outlived its deadline, and is being killed", pid)
                self._clean = False
                raise
            finally:
                self._children.remove(child)
            failure = child.start_failure
            ending = f"process {pid} {_describe(code)}" + (f": {failure}" if failure else "")
            if failure is None and code > 0 and not child.has_started:
                failure = f"{ending} before the app had started"
            # One that our signal ended before it had started had no work to lose.
            unstarted = not child.has_started and code == -signal.SIGTERM
        if self._stopping.is_set() and code != 0 and not unstarted and not self._start_failure:
            logger.error("%s", ending)
            self._clean = False
        return failure, ending


def _describe(code: int) -> str:
    return f"exited with {code}" if code >= 0 else f"was killed by signal {-code}"
