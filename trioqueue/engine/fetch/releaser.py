"""Gives back claimed jobs that cannot start. Runs on the lease thread: the loop may be blocked."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic

from trioqueue.bridge.loops import Flag
from trioqueue.engine.execute.buffer import QueueBuffer
from trioqueue.model.attempt import Attempt
from trioqueue.model.job import Job, JobContext
from trioqueue.model.outcomes import AttemptOutcome, Cause
from trioqueue.model.states import State
from trioqueue.store import claims
from trioqueue.store.rows import Queryable


class StaleClaimReleaser:
    """Releases jobs that have expired in a buffer, and voids a claim whose reply goes unread.

    `on_loop` has the engine's loop call a function, which tells whether that loop is blocked.
    """

    def __init__(
        self,
        buffers: Sequence[QueueBuffer],
        context: JobContext,
        on_loop: Callable[[Callable[[], None]], None],
    ) -> None:
        self._buffers = buffers
        self._context = context
        self._on_loop = on_loop
        self._lock = threading.Lock()
        # The worker and number of the claim whose reply is awaited, and until when.
        self._awaited: tuple[int, int] | None = None
        self._awaited_until = 0.0
        self._to_void: deque[tuple[int, int]] = deque()
        self._to_release: list[Attempt] = []
        self._loop_answered = Flag()
        self._loop_answered.set()

    def expect(self, worker: int, number: int, until: float) -> None:
        self._awaited_until = until
        self._awaited = (worker, number)

    def received(self) -> bool:
        """Whether the claim still stands."""
        with self._lock:
            stands, self._awaited = self._awaited is not None, None
        return stands

    def give_up(self) -> None:
        """The awaited claim may have been committed, but its jobs will not be run."""
        with self._lock:
            if self._awaited is not None:
                self._to_void.append(self._awaited)
                self._awaited = None

    async def check(self, db: Queryable) -> None:
        now = monotonic()
        if self._awaited is not None:
            if self._loop_answered.is_set():
                self._loop_answered = Flag()
                self._on_loop(self._loop_answered.set)
            elif self._awaited_until < now:
                self.give_up()
        for buffer in self._buffers:
            self._to_release += buffer.take_all(expired_by=now)
        if self._to_release:
            await self._release(db)
        for _ in range(len(self._to_void)):
            is_void = await claims.void_claim(db, *self._to_void[0])
            claim = self._to_void.popleft()
            if not is_void:
                self._to_void.append(claim)

    async def _release(self, db: Queryable) -> None:
        worker = self._to_release[0].claim.worker
        attempts = [attempt for attempt in self._to_release if attempt.claim.worker == worker]
        outcomes = [
            AttemptOutcome(attempt, Job(attempt, self._context)).hand_back(Cause.RELEASED)
            for attempt in attempts
        ]
        saved = await claims.save_outcomes(db, outcomes)
        for attempt in attempts:
            attempt.is_settled = saved.states[attempt.token] is not State.RUNNING
        self._to_release = [attempt for attempt in self._to_release if not attempt.is_settled]
