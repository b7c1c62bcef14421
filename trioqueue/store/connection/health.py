"""What is keeping one run's work from going on, for its log and for `doctor`."""

import logging
import math
from time import monotonic

logger = logging.getLogger("trioqueue")

REMEDY = "`trioqueue migrate` puts back missing functions, and the role needs the manual's grants"

_LOG_EVERY = 30.0
# Longer than any regular statement's interval, for those that may never be needed again.
_FORGET_AFTER = 90.0


class Health:
    """Tells an outage, which time mends, from a problem that needs a person.

    Both are logged without flooding the log. The loop and the lease thread share it.
    """

    def __init__(self) -> None:
        self._failing: set[str] = set()
        self._outage_logged_at = -math.inf
        self._owes_recovery = False
        # By subject: the words, and when they were last true.
        self._problems: dict[str, tuple[str, float]] = {}
        self._logged_at: dict[str, float] = {}

    @property
    def problems(self) -> list[str]:
        recent = monotonic() - _FORGET_AFTER
        return sorted({text for text, at in tuple(self._problems.values()) if at > recent})

    def note(self, subject: str, problem: str) -> None:
        """For `doctor`. Call it again for as long as the problem lasts."""
        self._problems[subject] = problem, monotonic()

    def report(self, subject: str, problem: str) -> None:
        """Like `note`, and for the log too."""
        self.note(subject, problem)
        now = monotonic()
        if now - self._logged_at.get(subject, -math.inf) >= _LOG_EVERY:
            self._logged_at[subject] = now
            logger.error("%s", problem)

    def clear(self, subject: str) -> bool:
        """Whether there was such a problem."""
        return self._problems.pop(subject, None) is not None

    def failed(self, duty: str, reason: str) -> None:
        self._failing.add(duty)
        if monotonic() - self._outage_logged_at >= _LOG_EVERY:
            self._outage_logged_at = monotonic()
            self._owes_recovery = True
            logger.warning("the database failed while %s; trying again: %s", duty, reason)

    def refused(self, duty: str, query: str, reason: str) -> None:
        problem = f"the database refuses a statement for {duty}, and waiting will not help"
        self.report(query, f"{problem}: {reason}; {REMEDY}")

    def worked(self, duty: str, query: str) -> None:
        if self._problems and self.clear(query):
            logger.info("the database accepts the statement for %s again", duty)
        self._failing.discard(duty)
        if self._owes_recovery and not self._failing:
            self._owes_recovery = False
            logger.info("the database works again")
