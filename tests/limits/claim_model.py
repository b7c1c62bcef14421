"""A state machine over one queue's claims, checked against what its limits say may start."""

from collections import Counter
from contextlib import ExitStack

import attrs
import psycopg
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from psycopg.rows import namedtuple_row

from support.apps import kind
from trioqueue import Insert, Queue, Rate
from trioqueue.engine.fetch.cursor import Cursor
from trioqueue.model.attempt import Claim
from trioqueue.model.outcomes import AttemptOutcome, Cause
from trioqueue.model.states import State
from trioqueue.store import claims, queues
from trioqueue.store.sql import Sql

KINDS = {name: kind(name) for name in "xy"}
HANDLES = {1: ["x", "y"], 2: ["x"]}
HOUR = 3600
QUEUES = st.builds(
    lambda limits, fair, most: Queue(**limits, fair=fair, global_limit=most),
    st.sampled_from(
        [
            {"ordered": True},
            {"key_limit": 1},
            {"key_limit": 3},
            {"key_rate": Rate(2, per=HOUR)},
            {"ordered": True, "key_rate": Rate(2, per=HOUR)},
            {},
        ]
    ),
    st.booleans(),
    st.sampled_from([None, None, 4]),
)
JOBS = st.lists(
    st.builds(
        lambda name, key, priority, delay: Insert(
            KINDS[name](), key=key, priority=priority, delay=delay
        ),
        st.sampled_from("xxy"),
        st.sampled_from([*"aaabbcdefgh", None]),
        st.sampled_from([0, 0, 0, -1, 1]),
        st.sampled_from([0, 0, 0, 0, HOUR]),
    ),
    min_size=3,
    max_size=14,
)
WORKERS = st.sampled_from(list(HANDLES))
ENDINGS = {
    "completed": (Cause.COMPLETED, State.COMPLETED, 0),
    "released": (Cause.RELEASED, State.AVAILABLE, 0),
    "failed": (Cause.FAILED, State.RETRYABLE, HOUR),
    "snoozed": (Cause.SNOOZED, State.SCHEDULED, 0),
}


@attrs.frozen
class Blocking:
    """Runs the store's functions on a plain connection."""

    conn: psycopg.Connection
    sql: Sql

    async def run(self, name, params=None):
        return self.conn.execute(self.sql[name], params).fetchall()


def call(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("it waited")


def place(job):
    return job.priority, job.run_at, job.id


class Claims(RuleBasedStateMachine):
    """Two workers, of which one handles only some kinds, and a producer with a slow transaction."""

    def __init__(self, app, url, schema):
        super().__init__()
        self.app, self.schema, self.stack = app, schema, ExitStack()
        self.conn = self.stack.enter_context(psycopg.connect(url, autocommit=True))
        self.slow = self.stack.enter_context(psycopg.connect(url))
        self.db = Blocking(self.conn, Sql(schema))
        for table in (
            "job",
            "key_change",
            "key_state",
            "running_list",
            "rate_use",
            "queue",
            "worker",
        ):
            self.conn.execute(f"delete from {schema}.{table}")
        for worker in HANDLES:
            self.conn.execute(
                f"insert into {schema}.worker (id, name, handles, schedules, lease, schema_version)"
                " values (%s, '', '{}', '{}', '1 hour', 2)",
                [worker],
            )
        self.inserts = 0
        self.cursors = {worker: Cursor() for worker in HANDLES}
        self.held, self.starts, self.number, self.now = [], Counter(), 0, 0.0

    def teardown(self):
        with self.stack:
            if hasattr(self, "queue"):
                self.slow.commit()
                self.work_off()

    def jobs(self):
        return (
            self.conn.cursor(row_factory=namedtuple_row)
            .execute(
                "select id, kind, key, priority, run_at, started_at,"
                " state = 'running' as is_running,"
                " state not in ('running', 'pending') and run_at <= now() as is_due"
                f" from {self.schema}.job order by started_at is null, id"
            )
            .fetchall()
        )

    def may_start(self, worker, jobs):
        """By priority and age, the jobs that could all start now, were there no `global_limit`."""
        queue, found = self.queue, []
        running, starts = Counter(job.key for job in jobs if job.is_running), self.starts.copy()
        firsts = {job.key: job for job in reversed(jobs)}
        for job in sorted(jobs, key=place):
            is_held_up = job.key is not None and (
                (queue.ordered and (running[job.key] or job != firsts[job.key]))
                or running[job.key] >= (queue.key_limit or len(jobs))
                or (queue.key_rate and starts[job.key] >= queue.key_rate.limit)
            )
            if job.is_due and job.kind in HANDLES[worker] and not is_held_up:
                found.append(job)
                running[job.key] += 1
                starts[job.key] += 1
        return found

    @initialize(queue=QUEUES, jobs=JOBS, more=JOBS)
    def begin(self, queue, jobs, more):
        self.declare(queue)
        self.insert(jobs + more)

    @precondition(lambda self: self.inserts % 3 == 0)
    @rule(queue=QUEUES)
    def declare(self, queue):
        self.queue = queue
        call(queues.declare(self.db, {"default": queue}))
        if not queue.key_rate:
            self.starts.clear()

    @rule(jobs=JOBS)
    def insert(self, jobs):
        self.inserts += 1
        self.app.sync.insert_many(jobs)

    @rule(jobs=JOBS)
    def insert_without_committing(self, jobs):
        self.app.sync.insert_many(jobs, conn=self.slow)

    @rule(job=JOBS.map(lambda jobs: jobs[0]))
    def insert_as_the_first_release_does(self, job):
        with self.conn.transaction():
            self.app.sync.insert_many([job], conn=self.conn)
            self.conn.execute(
                f"delete from {self.schema}.key_change where xid = pg_current_xact_id()"
            )
            self.conn.execute(self.db.sql.fill("select {schema}.note_all_keys('default', '')"))

    @rule()
    def commit(self):
        self.slow.commit()

    @rule(action=st.sampled_from(["cancel", "delete", "retry"]), which=st.integers(0, 50))
    def operate(self, action, which):
        if waiting := [job for job in self.jobs() if not job.is_running]:
            job = waiting[which % len(waiting)]
            if action != "retry" or not job.is_due:
                getattr(self.app.sync.jobs, action)(job.id)

    @rule(
        worker=WORKERS,
        wanted=st.integers(1, 12),
        free=st.sampled_from([1, 12]),
        pause=st.sampled_from([0, 0, 1, 1, 1, 100]),
    )
    def claim(self, worker, wanted, free, pause):
        """`pause` decides whether it goes on from its cursor, rescans, or forgets all it knew."""
        self.now += pause
        self.number += 1
        before, cursor = self.jobs(), self.cursors[worker]
        cursor.begin(self.now)
        request = claims.ClaimRequest(
            queue="default",
            kinds=HANDLES[worker],
            wanted=wanted,
            free=free,
            all_started=True,
            start_within=2.0,
            **cursor.as_request(),
        )
        claim = Claim(
            queue="default", worker=worker, number=self.number, claimed_at=0, expires_at=0
        )
        [claimed] = call(
            claims.claim(self.db, worker, self.number, [request], {}, make_claim=lambda *_: claim)
        )
        report, attempts = claimed.report, claimed.attempts
        cursor.end(report, claimed.last_position, self.now, 0.01)

        by_id = {job.id: job for job in before}
        taken = [by_id[attempt.id] for attempt in attempts]
        assert len(taken) <= wanted
        firsts = self.check_limits(worker, before, taken, may_prefetch=wanted > free)
        # Order is not promised past more changes or foreign keys than one claim reads.
        bookmark = report.bookmark or {"seen": True}
        if cursor.is_rescan and "seen" in bookmark and not bookmark.get("is_wide"):
            self.check_order(self.may_start(worker, before), firsts)
        if self.queue.key_rate:
            self.starts.update(job.key for job in taken)
        self.held += attempts
        self.report = report

    def check_limits(self, worker, before, taken, *, may_prefetch):
        """Gives the jobs that may start at once."""
        queue, firsts = self.queue, taken
        assert all(job.is_due and job.kind in HANDLES[worker] for job in taken)
        if taken and queue.global_limit:
            assert len(taken) + sum(job.is_running for job in before) <= queue.global_limit
        room = Counter(job.key for job in self.may_start(worker, before))
        for key in {job.key for job in taken} - {None}:
            its = [job for job in taken if job.key == key]
            if queue.ordered:
                assert its == [job for job in before if job.key == key][: len(its)]
                assert len(its) == 1 or (may_prefetch and not queue.key_rate)
                firsts, its = [job for job in firsts if job not in its[1:]], its[:1]
            assert len(its) <= room[key]
        return firsts

    def check_order(self, may_start, taken):
        best = may_start[: len(taken)]
        if self.queue.fair:
            assert [job.priority for job in taken] == [job.priority for job in best]
        else:
            assert taken == best

    @rule(which=st.integers(0, 50), count=st.integers(1, 6), how=st.sampled_from(list(ENDINGS)))
    def end(self, which, count, how):
        for _ in range(min(count, len(self.held))):
            attempt = self.held[which % len(self.held)]
            attempt = next(each for each in self.held if each.key == attempt.key)
            self.held.remove(attempt)
            outcome = AttemptOutcome(attempt, None)
            outcome.cause, outcome.state, outcome.delay = ENDINGS[how]
            call(claims.save_outcomes(self.db, [outcome]))

    @rule(worker=WORKERS)
    def claim_all(self, worker):
        """A worker that does as its reports say leaves nothing that it could start."""
        last_claim, held = self.number + 1000, None
        while held != len(self.held):
            held = len(self.held)
            self.claim(worker, 5, 5, pause=1)
            while self.report.more:
                assert self.number < last_claim, "it never stops claiming"
                self.claim(worker, 5, 5, pause=0)
        jobs = self.jobs()
        is_full = sum(job.is_running for job in jobs) >= (self.queue.global_limit or len(jobs) + 1)
        assert is_full or not self.may_start(worker, jobs)

    def work_off(self):
        for how in "released", "completed", "snoozed", "completed", "completed":
            for worker in 1, 2, 2, 2:
                self.claim_all(worker)
            self.end(0, len(self.held), how)
            self.claim_all(2)
