"""Inserts jobs of its own, and retries, cancels, deletes and prunes them, until SIGTERM.

A row in `action` commits with each transaction, which ties the changes in it to their cause.
"""

import itertools
import random
import signal
import sys
from collections import deque
from contextlib import suppress

import trio

import trioqueue
from support.faults import service
from support.faults.journal import Journal
from support.faults.producer import OUTAGES
from support.faults.service import RETENTION, RollBack, app

_BATCHES_A_SECOND = 5
_HANDS = 2
_REFUSALS = (trioqueue.JobNotFound, trioqueue.JobChanged, trioqueue.DuplicateJob)
# The states to which an action may be limited.
_STATES = {
    "retry": [None, None, ["completed"], ["cancelled", "discarded"]],
    "cancel": [None, None, ["running"], ["pending"]],
    "delete": [None, ["running"], ["completed"], ["cancelled", "discarded"]],
}


class Operator:
    """Its loops end once `is_stopping` is set."""

    def __init__(self, journal, seed):
        self.is_stopping = False
        self._journal = journal
        self._draw = random.Random(f"{seed} operator")
        self._numbers = itertools.count(1)
        # The latest batches, each as its number and ids.
        self._targets = deque(maxlen=3 * _BATCHES_A_SECOND)

    async def produce(self):
        for batch in itertools.count(1):
            with suppress(*OUTAGES), trio.move_on_after(3):
                ids = await self._insert(batch)
                self._journal.write("inserted", ids)
                if batch % 3:  # the rest meet only faults and pruning
                    self._targets.append((batch, ids))
            if self.is_stopping:
                return
            await trio.sleep(1 / _BATCHES_A_SECOND)

    async def _insert(self, batch):
        # No subset of them has the sum of all.
        values = [self._draw.randint(1, 1000) for _ in range(3)]
        async with app.transaction() as conn:
            options = {"tags": [f"batch-{batch}"], "conn": conn}
            jobs = [await app.insert(service.Part(batch, n), **options) for n in values]
            jobs.append(await app.insert(service.Total(batch, sum(values)), after=jobs, **options))
            jobs += [await app.insert(service.Ledger(batch, n), **options) for n in range(3)]
            jobs.append(await app.insert(service.Twin(batch, self._draw.randrange(2)), **options))
        return [job.id for job in jobs if not job.duplicate]

    async def act(self):
        while not self.is_stopping:
            await trio.sleep(self._draw.uniform(0, 0.1))
            if self._targets:
                with suppress(RollBack, *OUTAGES), trio.move_on_after(3):
                    await self._act_once()

    async def _act_once(self):
        draw, number = self._draw, next(self._numbers)
        verb = draw.choice(["retry"] * 3 + ["cancel"] * 2 + ["delete"])
        # Only the newest jobs are likely to be unfinished.
        newest = verb == "cancel" or draw.random() < 0.3
        batch, ids = self._targets[-1] if newest else draw.choice(self._targets)
        states = draw.choice(_STATES[verb])
        options = {"state": states} if states else {}
        scope = draw.choice(["one", "one", "ids", "tag"])
        if scope == "one":
            ids = [draw.choice(ids)]
        elif scope == "ids":
            recent = [id for _, each in self._targets for id in each]
            options["ids"] = ids = draw.sample(recent, min(len(recent), 12))
        else:
            options["tag"] = f"batch-{batch}"

        async def call(**conn):
            """How many jobs it changed, if it says."""
            if scope != "one":
                return await getattr(app.jobs, f"{verb}_many")(**options, **conn)
            with suppress(*_REFUSALS):
                await getattr(app.jobs, verb)(*ids, **options, **conn)
                return 1 if verb == "delete" else None
            return 0

        ending = draw.choice(["at once", "commit", "roll back"])
        self._journal.write("acting", number, verb, ids, states, ending)
        if ending == "at once":
            count = await call()
        else:
            async with app.transaction() as conn:
                count = await (call(conn=conn) if draw.random() < 0.5 else call())
                await conn.execute("insert into action values (%s)", [number])
                await trio.sleep(draw.uniform(0, 0.15))  # so that workers meet its locks
                if ending == "roll back":
                    raise RollBack
        self._journal.write("acted", number, count)

    async def prune(self):
        """Each worker that starts declares a long retention, and each run of this a short one."""
        pruner = trioqueue.App(
            keep_completed=RETENTION,
            keep_cancelled=RETENTION,
            keep_discarded=RETENTION,
            flush_grace=1,
        )
        pruner.handler(service.NeverInserted)(service.at_once)
        while not self.is_stopping:
            with suppress(*OUTAGES):
                async with pruner.running(signals=False):
                    await trio.sleep(RETENTION)
            await trio.sleep(0.3)


async def _operate(journal, seed):
    operator = Operator(journal, seed)
    signal.signal(signal.SIGTERM, lambda *_: setattr(operator, "is_stopping", True))
    async with app.connect(), trio.open_nursery() as nursery:
        print("ready")
        for loop in operator.produce, operator.prune, *[operator.act] * _HANDS:
            nursery.start_soon(loop)


if __name__ == "__main__":
    trio.run(_operate, Journal(sys.argv[1]), int(sys.argv[2]))
