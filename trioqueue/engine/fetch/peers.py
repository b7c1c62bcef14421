"""Acts on `Standby`'s rules: changes what the worker listens for, and calls its peers for help."""

from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from trioqueue.engine.execute.executor import Executor
from trioqueue.engine.fetch.load import LoadMeter
from trioqueue.engine.fetch.notifications import NotificationReceiver
from trioqueue.engine.fetch.standby import LONGEST_POLL, Attention, Standby
from trioqueue.store import notifications
from trioqueue.store.connection.reconnecting import StatementFailed
from trioqueue.store.rows import Queryable
from trioqueue.store.workers import Renewal


class Peers:
    """A worker's dealings with the others of its `group`, so that a new job wakes only one.

    It calls `on_change` when the worker starts or stops listening for jobs.
    """

    def __init__(
        self,
        group: str,
        executor: Executor,
        receiver: NotificationReceiver,
        on_change: Callable[[], None],
    ) -> None:
        self._group = group
        self._executor = executor
        self._receiver = receiver
        self._on_change = on_change
        self._standby = Standby()
        self._attention = self._standby.attention
        self._is_leaving = self._could_hear = False
        self._meter = LoadMeter(executor, lambda: receiver.can_hear and not self._is_leaving)

    def poll_interval(self, usual: float) -> float:
        return usual if self._attention is Attention.JOBS else min(usual, LONGEST_POLL)

    def claimed(self, *, was_woken: bool, waited: float | None) -> None:
        self._standby.claimed(monotonic(), was_woken=was_woken, waited=waited)
        self._apply()

    def renewed(self, renewal: Renewal) -> None:
        self._standby.ranked(
            monotonic(),
            renewal.rank,
            renewal.peers,
            leads=renewal.leads,
            is_idle=self._executor.is_idle,
        )
        self._apply()

    def heard_call_for_help(self, group: str) -> None:
        if group == self._group:
            self._standby.step_in(monotonic())
            self._apply()

    async def overloaded(self, db: Queryable) -> None:
        """There are jobs that this worker cannot take now."""
        self._meter.note_overload()
        await self._call_for_help(db)

    async def leaving(self, db: Queryable) -> None:
        self._is_leaving = True
        await self._call_for_help(db, is_leaving=True)

    # On the lease thread.

    @property
    def load(self) -> int:
        return self._meter.load

    async def check_load(self, db: Queryable) -> None:
        has_gone_deaf = self._could_hear and not self._receiver.can_hear
        self._could_hear = self._receiver.can_hear
        if self._meter.sample() or has_gone_deaf:
            await self._call_for_help(db)

    async def _call_for_help(self, db: Queryable, *, is_leaving: bool = False) -> None:
        if self._standby.must_call_for_help(monotonic(), is_leaving=is_leaving):
            with suppress(StatementFailed):  # the others' polls stand behind it
                await notifications.call_for_help(db, self._group)

    def _apply(self) -> None:
        if self._attention is not self._standby.attention:
            self._attention = self._standby.attention
            self._receiver.attend(self._attention)
            self._on_change()
