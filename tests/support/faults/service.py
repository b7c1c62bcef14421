"""The app under test, with a job for each feature. As a program, it is one worker."""

import sys
import threading
import time
from contextlib import closing, contextmanager, suppress

import attrs
import psycopg
import trio

import trioqueue
from support.faults.journal import Journal

GLOBAL_LIMIT = 4
RATE = trioqueue.Rate(25, per=1)
TICK = 0.5
SUBSCRIPTIONS = ("first", "second")
# The only queue that the operator touches, and the seconds for which it keeps finished jobs there.
OPERATED = "operated"
RETENTION = 1.5

app = trioqueue.App(
    queues={
        "limited": trioqueue.Queue(global_limit=GLOBAL_LIMIT, key_limit=1),
        "rated": trioqueue.Queue(rate=RATE),
    },
    retry=lambda job: 0.05,
    max_attempts=1000,
    shutdown_timeout=0.3,
    flush_grace=2,
)
journal = None


def _kind(name, **options):
    """`batch` is the producer's transaction."""
    fields = {"batch": attrs.field(type=int), "n": attrs.field(type=int, default=0)}
    return trioqueue.job(name, **options)(attrs.make_class(name, fields, frozen=True))


Plain = _kind("plain")
Flaky = _kind("flaky")
Effect = _kind("effect", queue="effects")
Stepped = _kind("stepped")
Dependant = _kind("dependant")
Refresh = _kind("refresh", unique=trioqueue.Unique(fields=["n"]))
Limited = _kind("limited", queue="limited", key="n")
Rated = _kind("rated", queue="rated")
Tick = _kind("tick")
Twin = _kind("twin", queue=OPERATED, unique=trioqueue.Unique(fields=["n"], running=True))
Part = _kind("part", queue=OPERATED)
# Its `n` is the right sum. One whose part is retried and then cancelled uses up its attempts.
Total = _kind("total", queue=OPERATED, max_attempts=20)
Ledger = _kind("ledger", queue=OPERATED)
NeverInserted = _kind("never_inserted", queue=OPERATED)


class RollBack(Exception):
    """Ends a transaction on purpose."""


@attrs.frozen
class Note:
    batch: int
    n: int


notes = app.topic("notes", Note, key="n")
app.periodic("tick", TICK, lambda tick: Tick(0, round(tick.timestamp() / TICK)))


def token(job):
    return f"{job._attempt.claim.worker}:{job._attempt.claim.number}"


def started(job):
    journal.write("start", job.id, token(job), job.kind, job.args.batch, job.args.n)


@contextmanager
def recorded(job):
    started(job)
    try:
        yield
    finally:
        journal.write("end", job.id, token(job))


async def at_once(job):
    started(job)
    if job.kind == "flaky" and job.attempt == 1:
        raise ValueError("a planned failure")
    return token(job)


async def slowly(job):
    with recorded(job):
        await trio.sleep(0.02)
        if job.id % 7 == 0 and job.attempt == 1:
            raise ValueError("a planned failure")
    return token(job)


for kind in Plain, Flaky, Dependant, Refresh, Rated, Tick:
    app.handler(kind)(at_once)
app.handler(Limited)(slowly)

for name in SUBSCRIPTIONS:

    @notes.subscribe(name, retry=lambda job: 0.05, max_attempts=1000)
    async def receive(message):
        return await slowly(message.job)


@app.handler(Effect)
def apply_effect(job):
    """A `def`, which nothing can cancel, so that only fencing stops one that has lost its job."""
    with recorded(job):
        time.sleep(0.4)
        with closing(psycopg.connect(app.settings.database)) as conn:
            conn.execute("insert into effect values (%s, %s)", [job.id, token(job)])
            job.sync.complete(conn, token(job))
            time.sleep(0.02)  # so that faults also strike between the two
            conn.commit()


@app.handler(Stepped)
async def take_steps(job):
    with recorded(job):
        await job.step("first", journal.write, "step ran", job.id, token(job))
        journal.write("step stored", job.id)
        await trio.sleep(0.5)
    return token(job)


@app.handler(Twin)
@app.handler(Part)
async def give_value(job):
    with recorded(job):
        await trio.sleep(0.2 if job.kind == "twin" else 0.05)
    return token(job), job.args.n


@app.handler(Total)
async def add_up(job):
    with recorded(job):
        await trio.sleep(0.05)  # so that parts also change after it has started
        return token(job), sum(part.result[1] for part in await job.dependencies())


@app.handler(Ledger)
async def keep_ledger(job):
    """By its `n`, the first attempt commits, rolls back and fails, or rolls back and goes on."""

    async def write(conn):
        await conn.execute("insert into ledger values (%s, %s)", [job.id, token(job)])
        return token(job)

    async def send():
        journal.write("send ran", job.id, token(job))

    with recorded(job):
        with suppress(*[RollBack] * (job.args.n == 2)):
            async with app.transaction() as conn:
                # Before the write or after it: either way, this step has itself written nothing.
                if job.args.batch % 2:
                    writer = await job.step("write", write, conn)
                await job.step("send", send)
                journal.write("send stored", job.id, token(job))
                if not job.args.batch % 2:
                    writer = await job.step("write", write, conn)
                await trio.sleep(0.02)  # so that faults also strike before the commit
                if job.args.n and job.attempt == 1 and writer == token(job):
                    raise RollBack
            await trio.sleep(0.05)  # and after it
            return token(job), writer
        async with app.transaction() as conn:
            return token(job), await job.step("write", write, conn)


def _notice_stalls():
    """Whether by SIGSTOP or by a machine too busy to run it."""
    while True:
        before = time.monotonic()
        time.sleep(0.05)
        if time.monotonic() - before > app.settings.lease / 3:
            journal.write("stalled", before)


async def _record_events(events):
    async for event in events:
        if event.state.is_final and event.duration is not None:
            entry = "operated finished" if event.job.queue == OPERATED else "finished"
            journal.write(entry, event.job.id, token(event.job), event.state.value)


async def _serve():
    async with app.events(10**6) as events, trio.open_nursery() as nursery:
        nursery.start_soon(_record_events, events)
        try:
            code = (await app.serve()).code
        except trioqueue.DatabaseUnavailable:
            code = 1
        nursery.cancel_scope.cancel()
    return code


if __name__ == "__main__":
    journal = Journal(sys.argv[1])
    if skew := float(sys.argv[2]):
        import time_machine

        time_machine.travel(time.time() + skew).start()
    threading.Thread(target=_notice_stalls, daemon=True).start()
    sys.exit(trio.run(_serve))
