"""Gives back claims that cannot start. Runs on the lease thread: the loop may be blocked."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic

from trioqueue.bridge.loops import Flag
from trioqueue.engine.lane import STALE_AFTER, Lane
from trioqueue.engine.saving import save
from trioqueue.model.job import Job
from trioqueue.model.outcomes import RELEASED
from trioqueue.model.states import State
from trioqueue.store.link import Link

CHECK_EVERY = 0.15


class Handback:
    def __init__(
        self, lanes: Sequence[Lane], on_loop: Callable[[Callable[[], None]], None]
    ) -> None:
        self._lanes = lanes
        self._on_loop = on_loop
        self._lock = threading.Lock()
        # The worker and number of the claim whose reply is awaited, and since when.
        self._awaited: tuple[int, int] | None = None
        self._awaited_since = 0.0
        self._to_void: deque[tuple[int, int]] = deque()
        self._to_release: list[Job[object]] = []
        self._loop_answered = Flag()
        self._loop_answered.set()

    def expect(self, worker: int, number: int) -> None:
        self._awaited_since = monotonic()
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

    async def check(self, link: Link) -> None:
        stale = monotonic() - STALE_AFTER
        if self._awaited is not None:
            if self._loop_answered.is_set():
                self._loop_answered = Flag()
                self._on_loop(self._loop_answered.set)
            elif self._awaited_since < stale:
                self.give_up()
        for lane in self._lanes:
            self._to_release += lane.take_waiting(received_before=stale)
        if self._to_release:
            await self._release(link)
        for _ in range(len(self._to_void)):
            [(voided,)] = await link.run("void_claim", self._to_void[0])
            claim = self._to_void.popleft()
            if not voided:
                self._to_void.append(claim)

    async def _release(self, link: Link) -> None:
        worker = self._to_release[0]._claim.worker
        jobs = [job for job in self._to_release if job._claim.worker == worker]
        answers = await save(link, [(job, RELEASED, None, 0.0) for job in jobs])
        for job in jobs:
            job._is_settled = answers[job._claim.number, job.id] != State.RUNNING
        self._to_release = [job for job in self._to_release if not job._is_settled]
