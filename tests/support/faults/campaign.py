"""Runs the faults against the rig, lets the work end, and returns the history."""

import random
import time
from collections import Counter
from contextlib import ExitStack

import trio

from support.apps import until
from support.faults import harms
from support.faults.history import read_history
from support.faults.rig import Rig
from trioqueue.store.sql import Sql

_UNFINISHED = (
    "select count(*) from trioqueue.job where kind <> 'tick' or run_at < now() - interval '3 s'"
)
# A suspect that must run alone waits for a process to become steady, and the longer it has been
# held before a death, the longer that takes.
_SUSPECTS_WAIT = (
    "select coalesce(max(date_part('epoch', {schema}.steady_after(its, '0'))), 0)"
    " from {schema}.suspect as its where {schema}.must_run_alone(its)"
)


def draw_faults(seed, count):
    """Dealt from shuffled decks, so that a short run has each fault too."""
    draw, faults = random.Random(seed), []
    deck = list(harms.WEIGHTS)
    while len(faults) < count:
        faults += draw.sample(deck, len(deck))
        deck = list(Counter(harms.WEIGHTS).elements())
    return faults[:count]


def run_campaign(
    folder,
    seed,
    faults,
    *,
    jobs=0,
    plain=20,
    lease=2,
    sabotage=None,
    patience=1,
    settle=90,
    pgbouncer=False,
):
    """`plain` is the plain jobs in each transaction; producing goes on until there are `jobs`.

    A fault waits up to `patience` for its moment. The end waits while no job finishes for `settle`.
    """
    with ExitStack() as stack:
        rig = Rig(folder, lease, stack, pgbouncer=pgbouncer)
        rig.patience = patience
        if sabotage:
            sabotage(rig.server.url)
        calm_from = trio.run(_run, rig, seed, faults, jobs, plain, settle)
        return read_history(rig, calm_from)


async def _run(rig, seed, faults, jobs, plain, settle):
    async with trio.open_nursery() as nursery:
        for seat in rig.seats:
            nursery.start_soon(rig.keep_filled, seat)
        if rig.pooler:
            nursery.start_soon(rig.pooler.keep_running)
        await until(rig.is_ready)
        producers = [
            rig.launch("producer", proxy, number, plain, seed)
            for number, proxy in enumerate(rig.producer_proxies, 1)
        ]
        producers.append(rig.launch("operator", rig.operator_proxy, seed))
        for producer in producers:
            await trio.to_thread.run_sync(producer.expect, "ready")
        await _harm(rig, seed, faults)
        await until(lambda: _has_produced(rig, producers, jobs), 3600)
        for producer in producers:
            producer.terminate()
        for producer in producers:
            assert await trio.to_thread.run_sync(producer.wait) == 0, str(producer)
        for proxy in rig.proxies:
            proxy.drop_reply(b"\0no statement\0")  # takes back a trap that has not sprung
        await _let_settle(rig, settle)
        calm_from = time.monotonic()
        await trio.sleep(2)  # for some undisturbed ticks
        nursery.cancel_scope.cancel()
    for seat in rig.seats:
        await trio.to_thread.run_sync(seat.process.stop)
    return calm_from


async def _harm(rig, seed, faults):
    """The faults overlap, but no two strike the same seat, or the server, at once."""
    draw, server = random.Random(seed), trio.Lock()

    async def strike(fault, seat, draw):
        if fault in harms.OF_THE_SERVER:
            async with server:
                await fault(rig, seat, draw)
        else:
            await fault(rig, seat, draw)
        seat.is_taken = False

    async with trio.open_nursery() as nursery:
        for fault in faults:
            await trio.sleep(draw.uniform(0, 0.8))
            seats, own_draw = draw.sample(rig.seats, len(rig.seats)), random.Random(draw.random())
            # One is always spared, so that there is someone to do the rescuing.
            await until(lambda: sum(not seat.is_taken for seat in rig.seats) > 1, 600)
            seat = next(seat for seat in seats if not seat.is_taken)
            seat.is_taken = True
            nursery.start_soon(strike, fault, seat, own_draw)


async def _has_produced(rig, producers, jobs):
    for producer in producers:
        assert producer.is_alive, str(producer)
    await trio.sleep(0.5)
    return (await rig.ask("select coalesce(sum(jobs), 0) from receipt"))[0][0] >= jobs


async def _let_settle(rig, seconds):
    fewest = None
    with trio.move_on_after(seconds) as scope:
        while fewest != 0:
            [(left,)] = await rig.ask(_UNFINISHED)
            if fewest is None or left < fewest:
                [(longest_wait,)] = await rig.ask(Sql("trioqueue").fill(_SUSPECTS_WAIT))
                fewest, scope.relative_deadline = left, seconds + longest_wait
            await trio.sleep(0.1)
