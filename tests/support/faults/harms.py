"""The faults. Each takes the rig, a seat that no other fault is using, and a random source."""

import signal
import time
from contextlib import contextmanager

import trio

from support.apps import until

_HAS_JUST_BEGUN_AN_EFFECT = """
    select 1 from trioqueue.job join trioqueue.worker on worker.id = worker_id
    where queue = 'effects' and state = 'running' and name like %s
      and job.started_at > now() - interval '0.2 seconds'
"""
_HAS_LEASE = "select count(*) from trioqueue.worker where name like %s and not lost"

# The statements whose replies are lost, each by a part of its text or of its prepared name.
WORKER_TRAPS = [b"claim_jobs", b"save_outcomes", b"COMMIT", b"save_step", b"renew"]
OPERATOR_TRAPS = [b"retry_jobs", b"cancel_jobs", b"delete_jobs", b"COMMIT"]


async def _until(condition, seconds):
    with trio.move_on_after(seconds):
        while not await condition():  # noqa: ASYNC110
            await trio.sleep(0.05)


async def _when_busy(rig, seat, seconds):
    """The pattern of its worker's name, once that has work to lose."""
    await _until(lambda: rig.ask(_HAS_JUST_BEGUN_AN_EFFECT, [f"%:{seat.process.pid}"]), seconds)
    return f"%:{seat.process.pid}"


@contextmanager
def _cut_off(rig, seat):
    began = time.monotonic()
    try:
        yield
    finally:
        rig.cut_off.append((seat.process.pid, began, time.monotonic()))


async def kill(rig, seat, draw):
    await _when_busy(rig, seat, rig.patience)
    seat.process.kill()


async def terminate(rig, seat, draw):
    await _when_busy(rig, seat, rig.patience)
    process = seat.process
    process.terminate()
    # Keeps the seat: one that is frozen through its deadline rightly forces its own exit.
    await until(lambda: not process.is_alive)


async def skew_clock(rig, seat, draw):
    seat.skew = draw.choice([-600, 600])
    await terminate(rig, seat, draw)


@contextmanager
def _stopped(seat):
    process = seat.process
    process.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.signal(signal.SIGCONT)


async def stop_briefly(rig, seat, draw):
    with _stopped(seat):
        await trio.sleep(draw.uniform(0.05, rig.lease))


async def stop_past_lease(rig, seat, draw):
    name = await _when_busy(rig, seat, rig.patience)

    async def is_rescued():
        return await rig.ask(_HAS_LEASE, [name]) == [(0,)]

    with _cut_off(rig, seat), _stopped(seat):
        await _until(is_rescued, 2 * rig.lease + rig.patience)
        await trio.sleep(draw.uniform(0, 0.8))


async def cut_connections(rig, seat, draw):
    for proxy in draw.sample(rig.proxies, draw.randint(1, len(rig.proxies))):
        proxy.cut()


async def refuse_one(rig, seat, draw):
    with _cut_off(rig, seat):
        seat.proxy.refuse()
        seat.proxy.cut()
        await trio.sleep(draw.uniform(0.1, 2 * rig.lease))
        seat.proxy.restore()


async def freeze_one(rig, seat, draw):
    with _cut_off(rig, seat):
        seat.proxy.freeze()
        await trio.sleep(draw.uniform(0.1, 2 * rig.lease))
        if draw.random() < 0.5:
            seat.proxy.cut()
        seat.proxy.thaw()


async def freeze_producer(rig, seat, draw):
    proxy = draw.choice(rig.proxies[len(rig.seats) :])
    proxy.freeze()
    await trio.sleep(draw.uniform(0.1, 4))
    proxy.thaw()


async def delay(rig, seat, draw):
    seat.proxy.delay = draw.uniform(0.005, 0.05)
    await trio.sleep(draw.uniform(0.5, 2))
    seat.proxy.delay = 0


async def lose_reply(rig, seat, draw):
    statement = draw.choice(WORKER_TRAPS)
    # A renewal that stays unanswered would cut its worker off for as long as a short lease.
    seat.proxy.drop_reply(statement, cut=statement == b"renew" or draw.random() < 0.8)


async def lose_commit_reply(rig, seat, draw):
    draw.choice(rig.producer_proxies).drop_reply(b"COMMIT", cut=draw.random() < 0.8)


async def lose_action_reply(rig, seat, draw):
    rig.operator_proxy.drop_reply(draw.choice(OPERATOR_TRAPS), cut=draw.random() < 0.8)


async def crash_server(rig, seat, draw):
    await _restart(rig.server.crash, rig, draw)


async def restart_server(rig, seat, draw):
    await _restart(rig.server.stop, rig, draw)


async def _restart(stop, rig, draw):
    await trio.to_thread.run_sync(stop)
    await trio.sleep(draw.uniform(0, 1.5 * rig.lease))
    await trio.to_thread.run_sync(rig.server.start)


async def promote_replica(rig, seat, draw):
    await trio.to_thread.run_sync(rig.fail_over)


OF_THE_SERVER = {crash_server, restart_server, promote_replica}
WEIGHTS = {
    kill: 5,
    terminate: 4,
    skew_clock: 1,
    stop_briefly: 4,
    stop_past_lease: 3,
    cut_connections: 5,
    refuse_one: 3,
    freeze_one: 3,
    freeze_producer: 2,
    delay: 3,
    lose_reply: 10,
    lose_commit_reply: 3,
    lose_action_reply: 3,
    crash_server: 2,
    restart_server: 1,
    promote_replica: 1,
}
