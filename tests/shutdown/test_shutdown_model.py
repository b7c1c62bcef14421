"""Any mix of services, durations, failures, signal times and task orders, on a mock clock."""

import math
import random
from contextlib import asynccontextmanager
from functools import partial

import attrs
import pytest
import trio
import trio.testing
from hypothesis import given, note, settings
from hypothesis import strategies as st

from trioqueue import Resource, Settings, Shutdown, ShutdownResult, StartupError
from trioqueue.bridge.asyncio_loop import AsyncioLoop
from trioqueue.model.service import InFlight
from trioqueue.runtime import run
from trioqueue.runtime.plan import Named, Plan
from trioqueue.runtime.tasks import BackgroundTask


@attrs.frozen
class Step:
    seconds: float
    fails: bool = False


def steps(*seconds, failing=6):
    return st.builds(Step, st.sampled_from(seconds), st.sampled_from([False] * failing + [True]))


# No sum of these equals a deadline, where either result would be true.
OPENS = steps(0, 0, 0.13, failing=30)
CLEANUPS = steps(0, 0, 0, 0, 0.013, 0.013, 0.71, 3.1, math.inf, failing=15)
WORK = steps(0.37, 0.37, 1.9, 7.3, math.inf)
PAIRS = st.tuples(OPENS, CLEANUPS)


@attrs.frozen
class Scenario:
    settings: Settings
    lifespans: list[tuple[Step, Step]]
    resources: list[tuple[Step, Step]]
    services: list[tuple[Step, Step, Step]]  # starting, each piece of work, settling
    tasks: list[tuple[Step, bool]]
    flushes: list[Step]
    begins_at: float
    program: float | None  # how long a cooperative one takes to call drained()


SCENARIOS = st.builds(
    Scenario,
    settings=st.builds(
        Settings,
        shutdown_timeout=st.sampled_from([1.0, 5.0]),
        flush_grace=st.sampled_from([1.0, 5.0]),
        keep_accepting=st.sampled_from([0.0, 2.0]),
    ),
    lifespans=st.lists(PAIRS, max_size=2),
    resources=st.lists(PAIRS, max_size=3),
    services=st.lists(st.tuples(OPENS, WORK, CLEANUPS), max_size=2),
    tasks=st.lists(st.tuples(WORK, st.booleans()), max_size=2),
    flushes=st.lists(CLEANUPS, max_size=2),
    begins_at=st.sampled_from([0.0, 0.2, 1.0, 1.0, 3.0, 3.0]),
    program=st.sampled_from([None, 0, 0.6, 6.7]),
)


class Boom(Exception):
    pass


class Trace:
    """The order and times of what happened: (what, who, begin or its ending)."""

    def __init__(self):
        self.events = []
        self.times = []

    def note(self, *event):
        self.events.append(event)
        self.times.append(trio.current_time())

    async def do(self, what, who, step):
        self.note(what, who, "begin")
        try:
            await trio.sleep(step.seconds)
        except trio.Cancelled:
            self.note(what, who, "cancelled")
            raise
        self.note(what, who, "failed" if step.fails else "done")
        if step.fails:
            raise Boom

    def where(self, whats, *endings):
        return [
            index
            for index, (what, _, ending) in enumerate(self.events)
            if what in whats.split() and (not endings or ending in endings)
        ]

    def who(self, whats, *endings):
        return [self.events[index][1] for index in self.where(whats, *endings)]


class FakeService:
    """Does one piece of work after another until it is told to stop."""

    def __init__(self, trace, name, start, work, settle):
        self._do = lambda what, step: trace.do(what, name, step)
        self._start, self._work, self._settle = start, attrs.evolve(work, fails=False), settle
        self._name = name
        self._stopping = False
        self._idle = trio.Event()
        self._scope = trio.CancelScope()

    async def run(self, *, task_status):
        await self._do("start", self._start)
        task_status.started()
        with self._scope:
            while not self._stopping:
                await self._do("work", self._work)
        self._idle.set()
        await trio.sleep_forever()

    def is_ready(self):
        return True

    def stop_intake(self):
        self._stopping = True

    async def drain(self):
        await self._idle.wait()

    def in_flight(self):
        return [] if self._idle.is_set() else [InFlight(self._name)]

    def interrupt(self):
        self._scope.cancel()

    async def settle(self):
        await self._idle.wait()
        await self._do("settle", self._settle)


def make_plan(scenario, trace):
    @asynccontextmanager
    async def held(what, number, opening, closing):
        await trace.do(f"open-{what}", number, opening)
        yield
        await trace.do(f"close-{what}", number, closing)

    def numbered(function, what, drawn):
        return [partial(function, what, n, *item) for n, item in enumerate(drawn)]

    return Plan(
        app=object(),
        settings=scenario.settings,
        lifespans=[Named("lifespan", f) for f in numbered(held, "lifespan", scenario.lifespans)],
        flushes=[Named("flush", f) for f in numbered(trace.do, "flush", zip(scenario.flushes))],
        database=None,
        resources=[Resource(f) for f in numbered(held, "resource", scenario.resources)],
        tasks=[
            BackgroundTask(partial(trace.do, "daemon" if daemon else "task", n, step), daemon)
            for n, (step, daemon) in enumerate(scenario.tasks)
        ],
        services=lambda _: [
            FakeService(trace, f"service {n}", *drawn) for n, drawn in enumerate(scenario.services)
        ],
        asyncio_loop=AsyncioLoop(),
        summary=lambda: (),
    )


async def play(scenario):
    trace, shutdown = Trace(), Shutdown()

    async def begin():
        await trio.sleep(scenario.begins_at)
        trace.note("begin", None, "done")
        shutdown.begin()

    async def watch(stopping):
        await stopping.wait()
        trace.note("signal", None, "done")

    stop = None if scenario.program is None else shutdown.signal()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(begin)
        nursery.start_soon(watch, shutdown._progress.stopping)
        try:
            async with run.running(make_plan(scenario, trace), shutdown, signals=False):
                if stop is None:
                    await shutdown._progress.finished.wait()
                else:
                    await stop
                    with trio.move_on_after(scenario.settings.shutdown_timeout + 0.001):
                        await trace.do("program", None, Step(scenario.program))
        except StartupError:
            trace.note("refused", None, "done")
        trace.note("end", None, "done")
        nursery.cancel_scope.cancel()
    return trace, shutdown.result


@settings(max_examples=400)
@given(SCENARIOS, st.integers(0, 2**32))
def test_every_shutdown_keeps_the_contract(scenario, order):
    with pytest.MonkeyPatch.context() as patch:
        # How trio lets a test choose, and so replay, the order of its tasks.
        patch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
        patch.setattr(trio._core._run, "_r", random.Random(order))
        trace, result = trio.run(play, scenario, clock=trio.testing.MockClock(autojump_threshold=0))
    note(list(zip(trace.times, trace.events, strict=True)))
    limits = scenario.settings
    [signal], [end] = trace.where("signal"), trace.where("end")
    stopped_at = trace.times[signal]
    starts = "open-lifespan open-resource start"
    cleanups = "settle close-resource flush close-lifespan"

    # The signal comes on time, and the end by the deadline and the grace.
    cause = min(trace.where("begin") + trace.where(f"{starts} task daemon", "failed"))
    assert stopped_at - trace.times[cause] in (0, pytest.approx(limits.keep_accepting))
    assert trace.times[end] <= stopped_at + limits.shutdown_timeout + limits.flush_grace + 1e-9

    # Nothing new starts after it, and nothing is cancelled early.
    assert all(index < signal for index in trace.where(f"{starts} work task daemon", "begin"))
    refused = bool(trace.where("refused"))
    for index in trace.where("work task", "cancelled"):
        allowed = 0 if refused else limits.shutdown_timeout
        assert trace.times[index] == pytest.approx(stopped_at + allowed)

    # Resources outlive their users. Whatever opened is closed, in reverse order.
    users = trace.where("work task daemon") + trace.where("settle", "begin")
    if not trace.where("program", "cancelled"):
        users += trace.where("program")
    assert max(users, default=-1) < min(trace.where("close-resource"), default=math.inf)
    for what in "resource", "lifespan":
        assert trace.who(f"close-{what}", "begin") == trace.who(f"open-{what}", "done")[::-1]

    # Each flush runs once, after the resources, if the plugins had started.
    plugins_started = len(trace.where("open-lifespan", "done")) == len(scenario.lifespans)
    assert trace.who("flush", "begin") == list(range(len(scenario.flushes) * plugins_started))
    assert max(trace.where("close-resource"), default=-1) < min(trace.where("flush"), default=end)

    # The result is true.
    if trace.where(f"work task program {cleanups}", "cancelled"):
        assert result is ShutdownResult.TIMEOUT
    elif trace.where(f"{starts} task daemon {cleanups}", "failed"):
        assert result is ShutdownResult.FAILED
    else:
        assert result is ShutdownResult.SUCCESS
