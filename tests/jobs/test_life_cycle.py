"""A state machine drives a real worker on PostgreSQL, and compares its jobs with a model."""

from contextlib import ExitStack

import anyio.from_thread
import attrs
import trio
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import trioqueue
from support.apps import Work, sql, until

HOUR = 3600
FINAL = ("completed", "cancelled", "discarded")


@attrs.define
class Expected:
    state: str
    max_attempts: int
    attempt: int = 0
    errors: int = 0
    interruptions: int = 0


class LifeCycle(RuleBasedStateMachine):
    """Each handler waits to be told how to end, so every state in between can be seen."""

    def __init__(self, app, portal):
        super().__init__()
        self.app, self.portal = app, portal
        self.jobs, self.orders = {}, {}
        self.paused = False
        self.run = ExitStack()
        app.handler(Work)(self._handle)
        self.start()

    async def _handle(self, job):
        self.orders[job.id], orders = trio.open_memory_channel(1)
        try:
            if error := await orders.receive():
                raise error
        finally:
            del self.orders[job.id]

    def teardown(self):
        self.run.close()

    def _pick(self, data, *states):
        return data.draw(st.sampled_from(self._ids(*states)))

    def _ids(self, *states):
        return [id for id, job in self.jobs.items() if not states or job.state in states]

    @precondition(lambda self: not self.is_running)
    @rule()
    def start(self):
        self.run.enter_context(self.portal.wrap_async_context_manager(self.app.running(False)))
        self.is_running = True

    @precondition(lambda self: self.is_running)
    @rule()
    def stop(self):
        self.run.close()
        self.is_running = False
        for job in map(self.jobs.get, self._ids("running")):
            job.state = "available"
            job.attempt -= 1
            job.interruptions += 1

    @rule(delay=st.sampled_from([0, 0, HOUR]), max_attempts=st.integers(1, 3))
    def insert(self, delay, max_attempts):
        id = self.app.sync.insert(Work(), delay=delay, max_attempts=max_attempts).id
        self.jobs[id] = Expected("scheduled" if delay else "available", max_attempts)

    @precondition(lambda self: self._ids("running"))
    @rule(data=st.data(), how=st.sampled_from(["return", "raise", "raise", "snooze", "cancel"]))
    def end_an_attempt(self, data, how):
        job = self.jobs[id := self._pick(data, "running")]
        failed = "discarded" if job.attempt >= job.max_attempts else "retryable"
        job.state, error = {
            "return": ("completed", None),
            "raise": (failed, ValueError()),
            "snooze": ("scheduled", trioqueue.Snooze(HOUR)),
            "cancel": ("cancelled", trioqueue.CancelJob()),
        }[how]
        job.attempt -= how == "snooze"
        job.errors += how in ("raise", "cancel")
        self.portal.call(self.orders[id].send, error)

    @precondition(lambda self: self.jobs)
    @rule(data=st.data())
    def cancel(self, data):
        job = self.jobs[id := self._pick(data)]
        self.app.sync.jobs.cancel(id)
        if job.state not in FINAL:
            job.errors += job.state == "running"
            job.state = "cancelled"

    @precondition(lambda self: self.jobs)
    @rule(data=st.data())
    def retry(self, data):
        job = self.jobs[id := self._pick(data)]
        self.app.sync.jobs.retry(id)
        if job.state in FINAL:
            job.max_attempts = max(job.max_attempts, job.attempt + 1)
        if job.state != "running":
            job.state = "available"

    @precondition(lambda self: self.jobs)
    @rule(data=st.data())
    def delete(self, data):
        self.app.sync.jobs.delete(id := self._pick(data))
        del self.jobs[id]

    @rule()
    def pause_or_resume(self):
        self.paused = not self.paused
        queues = self.app.sync.queues
        (queues.pause if self.paused else queues.resume)("default")

    @invariant()
    def the_database_agrees(self):
        if self.is_running and not self.paused:
            for job in map(self.jobs.get, self._ids("available")):
                job.state = "running"
                job.attempt += 1
        found = None

        async def agrees():
            nonlocal found
            found = {
                job.id: Expected(
                    job.state, job.max_attempts, job.attempt, len(job.errors), job.interruptions
                )
                for job in await self.app.jobs.list()
            }
            return found == self.jobs and set(self.orders) == set(self._ids("running"))

        try:
            self.portal.call(until, agrees, 10)
        except trio.TooSlowError:
            raise AssertionError(f"expected {self.jobs}, found {found}, {self.orders}") from None


def test_the_life_cycle_follows_the_model(make_app, database_url, schema):
    def machine():
        app = make_app(shutdown_timeout=0, retry=lambda job: HOUR, poll_interval=0.05)
        app.sync.queues.resume("default")
        sql(database_url, f"delete from {schema}.job; delete from {schema}.finished_job")
        return LifeCycle(app, portal)

    with anyio.from_thread.start_blocking_portal("trio") as portal:
        run_state_machine_as_test(
            machine, settings=settings(max_examples=20, stateful_step_count=25)
        )
