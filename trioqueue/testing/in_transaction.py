"""Works jobs inside a framework's test transaction, which never commits and so hides them from
workers. They run one at a time, and all their statements go through that one connection.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from functools import partial
from itertools import count
from time import monotonic, time_ns
from typing import Any, Protocol

import attrs
import psycopg
import trio

from trioqueue.app import App
from trioqueue.app.planning import make_plan, worker_config
from trioqueue.bridge.loops import Loop, current_loop, in_thread
from trioqueue.bridge.threads import Threads
from trioqueue.engine.client import Client
from trioqueue.engine.context import RunContext
from trioqueue.engine.execute.buffer import QueueBuffer
from trioqueue.engine.fetch.planner import ClaimPlanner, Room
from trioqueue.model.attempt import Attempt, Claim
from trioqueue.model.errors import UsageError
from trioqueue.model.outcomes import AttemptOutcome, log_failure
from trioqueue.model.settings import Settings
from trioqueue.model.states import State
from trioqueue.runtime import run
from trioqueue.store import claims, maintenance, workers
from trioqueue.store.connection.pool import Checkout
from trioqueue.store.connection.sessions import BlockingSession, OwnSession, Traits
from trioqueue.store.schema import MigrationPolicy, check_schema
from trioqueue.testing.attempts import execute_one
from trioqueue.testing.isolation import IsolatedDatabase

# No other process can see the lease, so it is never renewed.
_LEASE_SECONDS = 86_400.0
_MOST_UNREPORTED = 10_000


class TestTransaction(Protocol):
    """The transaction that a framework has put round a test."""

    @property
    def connection(self) -> psycopg.Connection[Any]: ...

    def shared(self) -> AbstractContextManager[None]:
        """In this block, the framework uses the test's connections on every thread."""

    def savepoint(self) -> AbstractContextManager[None]:
        """Undoes the block only if one of its statements has broken the transaction."""


async def transaction_of_test(app: App) -> TestTransaction | None:
    find = getattr(app, "_test_transaction", None)
    return None if find is None else await find()


class _LentDatabase(IsolatedDatabase):
    """Has the test's connection in place of a pool. Each statement blocks its caller's loop."""

    def __init__(self, settings: Settings, connection: psycopg.Connection[Any]) -> None:
        super().__init__(settings)
        self._session = BlockingSession(connection)
        self._session.traits = Traits(is_read_committed=True)

    async def _prepare(self, policy: MigrationPolicy | None) -> list[int]:
        await check_schema(self._session, self.sql)
        return []

    async def use[T](
        self, action: Callable[[OwnSession], Awaitable[T]], *, briefly: bool = True
    ) -> T:
        return await action(self._session)

    def borrow(self, *, briefly: bool = True) -> Checkout:
        raise UsageError(
            "app.transaction() and app.connection() would not see the test's transaction, and "
            "their writes would outlive it; test this in a TransactionTestCase"
        )


@contextmanager
def joined(app: App, transaction: TestTransaction) -> Iterator[None]:
    """For the length of a block, all that the app does is part of `transaction`."""
    if app.shutdown._is_running:
        raise UsageError(
            "a running app cannot see the jobs of an open atomic block, which Django's TestCase "
            "puts round each test; leave the running to drain, or use a TransactionTestCase"
        )
    own = app._client
    client = Client(app, own.registry, _LentDatabase(own.registry.settings, transaction.connection))
    client.observers = own.observers
    with transaction.shared():
        app._client = client
        try:
            yield
        finally:
            app._client = own


async def on_trio[T](app: App, function: Callable[[], Awaitable[T]]) -> T:
    """An asyncio caller lends its loop to asyncio handlers, as it does under `app.running()`."""
    if current_loop() is Loop.TRIO:
        return await function()
    app._asyncio_loop.host = asyncio.get_running_loop()
    return await in_thread(partial(trio.run, function))


class SerialWorker:
    """Claims, runs and saves one job when it is asked to, with a worker's own SQL and executor."""

    def __init__(self, app: App, transaction: TestTransaction) -> None:
        self._app = app
        self._client = client = app._client
        self._transaction = transaction
        self._config = worker_config(app)
        self._context = RunContext(app, client.registry, client.database)
        self._id = time_ns()
        self._claim_numbers = count(1)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Runs the app's plugins, resources and tasks round a block, but no other worker."""
        app, database = self._app, self._client.database
        plan = attrs.evolve(make_plan(app), services=lambda is_ready: ())
        registration = workers.Registration(
            name="test", handles=self._config.handles, schedules={}, shapes=(), lease=_LEASE_SECONDS
        )
        async with run.running(plan, app.shutdown, signals=False):
            await self._config.declare(database)
            await workers.register(database, self._id, registration)
            try:
                yield
            finally:
                await workers.retire(database, self._id)

    async def work(self) -> bool:
        """Gives each queue one turn. False if none had a job that could start."""
        client, has_worked = self._client, False
        await client.report_ended(
            await maintenance.take_unreported(client.database, _MOST_UNREPORTED)
        )
        for queue in self._config.handles:
            for attempt in await self._claim(queue):
                with self._transaction.savepoint():
                    outcome = await execute_one(
                        client, self._context, attempt, self._app._asyncio_loop, Threads()
                    )
                await self._save(outcome)
                has_worked = True
        return has_worked

    async def _claim(self, queue: str) -> list[Attempt]:
        planner = ClaimPlanner(QueueBuffer(queue, 1, lambda: None), self._config.handles[queue], {})
        while (request := planner.request(monotonic(), Room(may_prefetch=False))) is not None:
            claimed = await self._send(request)
            if claimed.attempts or not claimed.report.more:
                return claimed.attempts
            planner.answered(claimed, monotonic(), 0.0)
        return []

    async def _send(self, request: claims.ClaimRequest) -> claims.Claimed:
        number = next(self._claim_numbers)

        def make_claim(request: claims.ClaimRequest, report: claims.QueueReport) -> Claim:
            return Claim(
                queue=request.queue,
                worker=self._id,
                number=number,
                claimed_at=report.now,
                expires_at=monotonic() + _LEASE_SECONDS,
            )

        [claimed] = await claims.claim(
            self._client.database,
            self._id,
            number,
            [request],
            {},
            make_claim=make_claim,
        )
        return claimed

    async def _save(self, outcome: AttemptOutcome) -> None:
        observers = self._client.observers
        saved = await claims.save_outcomes(self._client.database, [outcome])
        # None if the handler has deleted its own job.
        if (state := saved.states.get(outcome.attempt.token, State.COMPLETED)) is not None:
            if state is not State.COMPLETED:
                log_failure(outcome)
            observers.emit_outcome(outcome, state)
            if state.is_final:
                await observers.finalize(outcome.job, state)
        await self._client.report_ended(saved.cancelled_dependants)
