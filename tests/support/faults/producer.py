"""Inserts a bit of everything in each transaction, and rolls some back, until SIGTERM.

A row in `receipt` commits with each, so the database can settle those whose answer was lost.
"""

import itertools
import random
import signal
import sys

import psycopg
import trio

import trioqueue
from support.faults import service
from support.faults.journal import Journal
from support.faults.service import RollBack, app

BATCHES_A_SECOND = 10
OUTAGES = (
    psycopg.OperationalError,
    psycopg.errors.ReadOnlySqlTransaction,
    trioqueue.DatabaseUnavailable,
)


async def _insert(conn, batch, number, plain, draw):
    """Returns how many jobs that makes, and the unique value."""
    parent, *_ = await app.insert_many([service.Flaky(batch), service.Stepped(batch)], conn=conn)
    jobs = [
        *(service.Plain(batch, n) for n in range(plain)),
        service.Effect(batch),
        service.Rated(batch),
        service.Limited(batch, draw.randrange(8)),
        trioqueue.Insert(service.Dependant(batch, parent.id), after=[parent]),
    ]
    await app.insert_many(jobs, conn=conn)
    # Each key has one producer, so that its order is known.
    note = await service.notes.publish(
        service.Note(batch, 10 * number + draw.randrange(3)), conn=conn
    )
    refresh = service.Refresh(batch, 10 * number + draw.randrange(2))
    twin = await app.insert(refresh, conn=conn)
    return 2 + len(jobs) + note.deliveries + (not twin.duplicate), refresh.n


async def _produce(journal, number, plain, seed):
    draw, stopping = random.Random(f"{seed} {number}"), []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    async with app.connect():
        print("ready")
        for batch in itertools.count(number * 10**6 + 1):
            next_at = trio.current_time() + 1 / BATCHES_A_SECOND
            try:
                with trio.move_on_after(3):
                    async with app.transaction() as conn:
                        jobs, refreshed = await _insert(conn, batch, number, plain, draw)
                        await conn.execute("insert into receipt values (%s, %s)", [batch, jobs])
                        if draw.random() < 0.1:
                            raise RollBack
                        journal.write("committing", batch, refreshed)
                    journal.write("committed", batch)
            except (RollBack, *OUTAGES):
                pass
            if stopping:
                return
            await trio.sleep_until(next_at)


if __name__ == "__main__":
    trio.run(_produce, Journal(sys.argv[1]), *map(int, sys.argv[2:]))
