"""Deliveries as a share of the plain job rate, and how far one blocked key holds up another."""

import statistics
import time

import attrs
import trio

import trioqueue
from benchmarks import roles
from benchmarks.workloads.backlog import plain_rate

KEYS = 1000
SUBSCRIPTIONS = 5
PICKUPS = 30


@attrs.frozen
class Note:
    n: int
    key: int


def measure(trial, jobs):
    plain = plain_rate(trial, jobs)
    figures = {"jobs/s, plain": plain}
    for name, subscriptions, key in [
        (f"fan-out to {SUBSCRIPTIONS}", SUBSCRIPTIONS, None),
        (f"ordered over {KEYS:,} keys", 1, "key"),
    ]:
        messages = max(jobs // subscriptions, 1)
        deliveries = messages * subscriptions
        trial.call(publish, subscriptions, key, messages)
        seconds = trial.clear(subscribe, subscriptions, key, deliveries).seconds
        trial.verify(completed=deliveries)
        trial.start_afresh()
        figures[f"%, {name}"] = 100 * deliveries / seconds / plain
    delays = trial.call(pass_a_blocked_key, jobs)
    return figures | {
        "ms past a blocked key, p50": statistics.median(delays),
        "ms past a blocked key, worst": max(delays),
    }


def declare(url, subscriptions, key, subscriber):
    app = trioqueue.App(url)
    topic = app.topic("notes", Note, key=key)
    for number in range(subscriptions):
        topic.subscribe(f"reader{number}", timeout=None)(subscriber)
    return app, topic


async def publish(system, url, parent, subscriptions, key, messages):
    app, topic = declare(url, subscriptions, key, lambda message: None)
    async with app.running(signals=False):
        pass  # registers the subscriptions
    async with app.connect():
        for numbers in roles.batches(messages):
            await topic.publish_many([Note(n, n % KEYS) for n in numbers])


async def subscribe(system, url, parent, subscriptions, key, deliveries):
    count = roles.counter(parent, deliveries)

    async def subscriber(message):
        count(message.data.n)

    await system.serve(declare(url, subscriptions, key, subscriber)[0], parent.wait_for_start)


async def pass_a_blocked_key(system, url, parent, jobs):
    started, starts = trio.open_memory_channel(1)
    released = trio.Event()

    async def subscriber(message):
        await started.send(time.perf_counter())
        if message.data.key == 0:
            await released.wait()

    app, topic = declare(url, 1, "key", subscriber)
    delays = []
    async with app.running(signals=False):
        await topic.publish_many(Note(n, 0) for n in range(jobs))
        await starts.receive()
        for key in range(1, PICKUPS + 1):
            await trio.sleep(0.05)
            published = time.perf_counter()
            await topic.publish(Note(0, key))
            delays.append(1000 * (await starts.receive() - published))
        app.shutdown.begin()
        await app.shutdown.signal()
        released.set()
    return delays
