"""Waits for one worker to end, and ends one that cannot end by itself."""

import logging
import math
import signal

import trio

from trioqueue.cli.supervision.child import TICK, Child
from trioqueue.cli.supervision.guardian import DUMP_STACKS

logger = logging.getLogger("trioqueue")

# A worker forces its own exit. It is killed this much later.
_KILL_MARGIN = 1.0
# In place of its settings, for one that has yet to import the app.
_DEFAULT_CLEANUP = 10.0
_DUMP_SECONDS = 0.1


class Watchdog:
    """Kills a worker that is frozen for a whole lease, or outlives its shutdown."""

    def __init__(self, child: Child) -> None:
        self.child = child
        #: It was ended for its lease, not at its own wish or the user's.
        self.must_be_replaced = False
        self._stop_began = math.inf

    @property
    def is_past_deadline(self) -> bool:
        return self._past_deadline() >= 0

    def stop(self, number: int) -> None:
        self._stop_began = min(self._stop_began, trio.current_time())
        self.child.send_signal(number)

    async def run(self, *, announce: bool) -> int:
        """The worker's return code. `announce` logs its start."""
        child, report, silence = self.child, self.child.report, 0.0
        while (code := child.returncode) is None:
            began = trio.current_time()
            was_heard = await child.listen()
            now = trio.current_time()
            # Time in which this process was suspended too, as by Ctrl+Z, does not count.
            silence = 0 if was_heard else silence + min(now - began, 2 * TICK)
            if announce and was_heard:
                announce = False
                logger.info("started process %d", child.pid)
            if report.get("is_stopping"):
                self._stop_began = min(self._stop_began, now - report["keep_accepting"])

            if self._past_deadline() > report.get("cleanup", _DEFAULT_CLEANUP) + _KILL_MARGIN:
                await self._kill("outlived its deadline, and is being killed")
            elif (lease := report.get("lease")) and silence >= lease["seconds"]:
                self.must_be_replaced = True
                await self._kill(
                    f"has been frozen for its whole lease of {lease['seconds']:g} s, and is being "
                    'killed; if a handler holds the GIL, give it runner="process"'
                )
            elif report.get("runs_lost_jobs") and self._stop_began == math.inf:
                self.must_be_replaced = True
                logger.error(
                    "process %d has lost its lease, but its handlers will not stop, so it is "
                    "being replaced",
                    child.pid,
                )
                self.stop(signal.SIGTERM)
        return code

    def _past_deadline(self) -> float:
        report = self.child.report
        allowed = report.get("keep_accepting", 0) + report.get("shutdown_timeout", 0)
        return trio.current_time() - self._stop_began - allowed

    async def _kill(self, why: str) -> None:
        logger.error("process %d %s", self.child.pid, why)
        self.child.send_signal(DUMP_STACKS)
        await trio.sleep(_DUMP_SECONDS)
        await self.child.kill()
