"""Finds handlers that wait for jobs which cannot start until those handlers have returned."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

import attrs
import trio

from trioqueue.engine.execute.executor import Executor
from trioqueue.model.queues import Queue
from trioqueue.store import jobs
from trioqueue.store.connection.health import Health
from trioqueue.store.connection.reconnecting import ReconnectingConnection, StatementFailed
from trioqueue.store.jobs import DueJob

# Longer than another process with room takes to start a job.
LOOK_EVERY = 2.0


@attrs.frozen(kw_only=True)
class Waiter:
    """A running job whose handler is in `wait`."""

    id: int
    kind: str
    queue: str
    key: str | None = None
    awaited: frozenset[int]


@attrs.frozen(kw_only=True)
class Limits:
    """All that bounds how many jobs run at once in this process."""

    queues: Mapping[str, Queue]
    # By kind, the name of its runner; and by that, its capacity if it has one.
    runners: Mapping[str, str]
    capacities: Mapping[str, int]


def deadlocked(
    waiters: Collection[Waiter], due: Mapping[int, DueJob], limits: Limits
) -> dict[Waiter, str]:
    """Those that only each other could set free, with what stands in the way of each."""
    while True:
        obstacle = _obstacles(waiters, limits)
        blocked = {
            waiter: why
            for waiter in waiters
            for id in waiter.awaited
            if (why := obstacle(id, due.get(id)))
        }
        if len(blocked) == len(waiters):
            return blocked
        # The others will return in time, and what they hold is then free.
        waiters = list(blocked)


def _obstacles(
    holders: Collection[Waiter], limits: Limits
) -> Callable[[int, DueJob | None], str | None]:
    ids = {each.id for each in holders}
    in_queue = Counter(each.queue for each in holders)
    in_key: Counter[tuple[str, str | None]] = Counter(
        (each.queue, each.key) for each in holders if each.key is not None
    )
    on_runner = Counter(limits.runners[each.kind] for each in holders)

    def obstacle(id: int, job: DueJob | None) -> str | None:
        if id in ids:
            return "they wait for each other, or for themselves"
        if job is None or job.kind not in limits.runners or job.queue not in limits.queues:
            return None
        queue, runner = limits.queues[job.queue], limits.runners[job.kind]
        elsewhere = "insert the awaited jobs into another queue"
        for name, limit, used in [
            ("concurrency", queue.concurrency, in_queue[job.queue]),
            ("global_limit", queue.global_limit, in_queue[job.queue]),
            ("key_limit", 1 if queue.ordered else queue.key_limit, in_key[job.queue, job.key]),
        ]:
            if limit is not None and used >= limit:
                return f"they use up the {name} of {limit} of queue {job.queue}; {elsewhere}"
        if runner in limits.capacities and on_runner[runner] >= limits.capacities[runner]:
            remedy = "run those that wait as async def, on trio or asyncio"
            return f"they take every {runner} that could run it; {remedy}"
        return None

    return obstacle


class DeadlockMonitor:
    """Reports a deadlock that it sees twice in a row, in the log and to `doctor`."""

    def __init__(
        self,
        *,
        executor: Executor,
        queues: Mapping[str, Queue],
        runners: Mapping[str, str],
        connection: ReconnectingConnection,
        health: Health,
    ) -> None:
        self._executor = executor
        self._queues = queues
        self._runners = runners
        self._connection = connection
        self._health = health

    async def run(self) -> None:
        before: dict[Waiter, str] = {}
        while True:
            await trio.sleep(LOOK_EVERY)
            with suppress(StatementFailed):  # the connection has logged it
                found = await self._find()
                self._report({waiter: why for waiter, why in found.items() if waiter in before})
                before = found

    async def _find(self) -> dict[Waiter, str]:
        waiters = [
            Waiter(id=job.id, kind=job.kind, queue=job.claim.queue, key=job.key, awaited=awaited)
            for slot in self._executor.busy_slots()
            if (job := slot.attempt) and (awaited := frozenset(slot.awaited))
        ]
        if not waiters:
            return {}
        due = await jobs.due_among(self._connection, {id for w in waiters for id in w.awaited})
        capacities = {name: each.size for name, each in self._executor.capacities.items()}
        limits = Limits(queues=self._queues, runners=self._runners, capacities=capacities)
        return deadlocked(waiters, {job.id: job for job in due}, limits)

    def _report(self, blocked: Mapping[Waiter, str]) -> None:
        if not blocked:
            self._health.clear("deadlock")
            return
        kinds = ", ".join(sorted({waiter.kind for waiter in blocked}))
        [(why, _)] = Counter(blocked.values()).most_common(1)
        self._health.report(
            "deadlock",
            f"handlers of {kinds} are deadlocked, each waiting for a job that cannot go on here "
            f"until one of them returns: {why}. To hold no slot, put what follows the wait in a "
            "job that is inserted with after=",
        )
