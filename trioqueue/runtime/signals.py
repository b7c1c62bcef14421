"""Turns OS signals into a shutdown, and ends a process that runs past its deadline.

The handlers are plain `signal.signal` ones, because trio's receiver hears nothing while the loop is
blocked. They may interrupt any code, so they only set flags and arm timers.
"""

import atexit
import faulthandler
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from trioqueue.bridge.processes.descendants import GRACE, descendants, end_descendants
from trioqueue.model.errors import UsageError
from trioqueue.model.settings import Settings
from trioqueue.runtime.shutdown import Progress, ShutdownResult

if sys.platform == "win32":
    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
else:
    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

FORCED_EXIT_SECONDS = 2.0
# A launcher that forwards the terminal's Ctrl+C delivers one key press twice.
_DUPLICATE_CTRL_C_SECONDS = 0.2
# How long before a forced exit its reason is printed.
_EXPLAIN_SECONDS = 0.25
_FORCING_EXIT = b"trioqueue: still alive after the shutdown deadline and grace; forcing exit\n"

_owned = threading.Lock()
# What each signal did before, for as long as our handler is installed.
_previous: dict[signal.Signals, Any] = {}
_must_end_children = os.name == "posix"


class _SignalHandler:
    """Begins a shutdown and arms the forced exit. A second Ctrl+C moves the deadline to now."""

    def __init__(self, settings: Settings, progress: Progress) -> None:
        self._settings = settings
        self._progress = progress
        self._first_ctrl_c = math.inf
        self._exit_at = math.inf
        # Opened now: a process in trouble may have no descriptor to spare.
        self.devnull = os.open(os.devnull, os.O_WRONLY)
        # The program's own children, from before the run.
        self._spared = [each.pid for each in descendants()] if _must_end_children else []

    def __call__(self, number: int, frame: FrameType | None) -> None:
        settings, progress, now = self._settings, self._progress, time.monotonic()
        if progress.signalled_at is None:
            progress.signalled_at = now
            progress.begun.set()
            self._force_exit(now + settings.keep_accepting + settings.shutdown_timeout)
        if number == signal.SIGINT:
            self._first_ctrl_c = min(self._first_ctrl_c, now)
            if now - self._first_ctrl_c > _DUPLICATE_CTRL_C_SECONDS:
                progress.hurry()
                self._force_exit(now)

    def _force_exit(self, deadline: float) -> None:
        exit_at = deadline + self._settings.flush_grace + FORCED_EXIT_SECONDS
        if exit_at >= self._exit_at:
            return
        self._exit_at = exit_at
        delay = min(exit_at - time.monotonic(), threading.TIMEOUT_MAX / 2)
        # This timer is a C thread that needs no GIL. It would block on a full stderr pipe, so it
        # writes to /dev/null, and a Python thread, which may get stuck, prints the reason.
        faulthandler.dump_traceback_later(delay, exit=True, file=self.devnull)
        explainer = threading.Timer(delay - _EXPLAIN_SECONDS, self._before_forced_exit)
        explainer.daemon = True
        with suppress(RuntimeError):  # no more threads can start
            explainer.start()

    def _before_forced_exit(self) -> None:
        with suppress(OSError, ValueError):
            os.write(2, _FORCING_EXIT)
            faulthandler.dump_traceback(2)
            sys.stdout.flush()
        self.end_children(grace=0)

    def end_children(self, grace: float = GRACE) -> None:
        """Those of work that was cut off would otherwise run on beside its next attempt."""
        if _must_end_children:
            end_descendants(grace=grace, patience=2 * GRACE, spared=self._spared)


def leave_children_to_guardian() -> None:
    """Another process ends them after this one, so that no handler sees its child killed."""
    global _must_end_children
    _must_end_children = False


@contextmanager
def own_signals() -> Iterator[None]:
    """Reserves the signals for one app. Enter it before `handle_signals`."""
    if threading.current_thread() is not threading.main_thread():
        raise UsageError("only the main thread can handle signals; pass signals=False here")
    if not _owned.acquire(blocking=False):
        raise UsageError("another running app handles the signals; pass signals=False to this one")
    try:
        yield
    finally:
        _owned.release()


@contextmanager
def handle_signals(settings: Settings, progress: Progress) -> Iterator[None]:
    handler = _SignalHandler(settings, progress)
    progress.terminate = lambda: handler(signal.SIGTERM, None)
    for number in STOP_SIGNALS:
        _previous.setdefault(number, signal.signal(number, handler) or signal.SIG_DFL)
    try:
        yield
    finally:
        if progress.has_started and progress.result is not ShutdownResult.SUCCESS:
            atexit.register(handler.end_children)
        if progress.signalled_at is None:
            _restore_handlers()
            os.close(handler.devnull)
        else:
            # The process is ending, and a repeated signal must not change its exit code. So the
            # handler stays, and then gives way to SIG_IGN, which Python's own exit leaves alone.
            for number in STOP_SIGNALS:
                atexit.register(signal.signal, number, signal.SIG_IGN)


def _restore_handlers() -> None:
    while _previous:
        signal.signal(*_previous.popitem())


if sys.platform != "win32":
    # A forked child must die of SIGTERM as usual. The signals are held back across the fork,
    # since one that came before the child had its old handlers again would be lost.
    _forking = threading.local()

    def _before_fork() -> None:
        if _previous:
            _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def _after_fork() -> None:
        if (mask := vars(_forking).pop("mask", None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _after_fork_in_child() -> None:
        global _owned
        if _previous:
            _owned = threading.Lock()
            _restore_handlers()
            signal.signal(signal.SIGINT, signal.default_int_handler)  # trio's needs trio's loop
            signal.set_wakeup_fd(-1)
        _after_fork()

    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
