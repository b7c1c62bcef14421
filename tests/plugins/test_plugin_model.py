"""Drawn stacks of plugins, batches and failures, against a small model of the rules."""

from collections import defaultdict
from contextlib import asynccontextmanager

import attrs
import trio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import trioqueue
from support.apps import finish_all, kind

AROUND = ["pass", "pass", "pass", "fail before", "fail after", "skip", "suppress"]
BEHAVIOURS = {
    "insert_many": ["pass"] * 20 + AROUND,
    "insert_begin": ["pass"] * 20 + ["fail"],
    "insert_end": ["pass"] * 20 + ["fail"],
    "work": AROUND,
    "work_begin": ["pass"] * 5 + ["fail"],
    "work_end": ["pass", "pass", "fail", "replace", "clear"],
    "job_finalize": ["pass", "fail"],
}
MIDDLEWARE = {"insert_many", "work"}
ENDINGS = ["return", "fail", "cancel", "timeout"]


@attrs.frozen
class Scenario:
    # Each plugin's behaviour by extension point; the lists below hold indexes into this.
    pool: list
    plugins: list
    hooks: list
    middleware: list
    of_kinds: list
    # Each job's kind, and how its handler ends.
    batch: list


@st.composite
def scenarios(draw):
    points = {point: st.sampled_from([*known, None]) for point, known in BEHAVIOURS.items()}
    pool = draw(st.lists(st.fixed_dictionaries(points), min_size=1, max_size=4))
    some = st.lists(st.integers(0, len(pool) - 1), max_size=2)
    jobs = st.tuples(st.integers(0, 1), st.sampled_from(ENDINGS))
    batch = draw(st.lists(jobs, min_size=1, max_size=5))
    return Scenario(pool, draw(some), draw(some), draw(some), [draw(some), draw(some)], batch)


# The model. An error is its label, and None is success.


def methods(scenario, point, of_kind):
    side = scenario.middleware if point in MIDDLEWARE else scenario.hooks
    listed = [*scenario.plugins, *side, *of_kind]
    return [(f"{n}.{point}", how) for n in listed if (how := scenario.pool[n][point])]


def model_around(middleware, trace, inner, *, can_suppress):
    if not middleware:
        return inner()
    (name, how), *rest = middleware
    trace.append((name, "enter"))
    if how in ("fail before", "skip"):
        return name if how == "fail before" else None
    error = model_around(rest, trace, inner, can_suppress=can_suppress)
    trace.append((name, error))
    if how == "fail after":
        return name
    return None if how == "suppress" and can_suppress else error


def model_insert(scenario):
    trace, stored = [], []

    def hooks():
        for point in "insert_begin", "insert_end":
            for which, _ in scenario.batch:
                for name, how in methods(scenario, point, scenario.of_kinds[which]):
                    trace.append((name,))
                    if how == "fail":
                        return name
        stored.append(True)
        return None

    of_kinds = []
    for which, _ in scenario.batch:
        own = scenario.of_kinds[which]
        of_kinds += [n for i, n in enumerate(own) if own[: i + 1].count(n) > of_kinds.count(n)]
    middleware = methods(scenario, "insert_many", of_kinds)
    error = model_around(middleware, trace, hooks, can_suppress=False)
    return trace, error, bool(stored) and error is None


def model_work(scenario, which, ending):
    trace, own = [], scenario.of_kinds[which]

    def hooks():
        for name, how in methods(scenario, "work_begin", own):
            trace.append((name,))
            if how == "fail":
                return name
        trace.append(("handler",))
        error = None if ending == "return" else ending
        for name, how in methods(scenario, "work_end", own):
            trace.append((name, error))
            if how == "fail":
                return name
            error = {"pass": error, "replace": name, "clear": None}[how]
        return error

    error = model_around(methods(scenario, "work", own), trace, hooks, can_suppress=True)
    state = {None: "completed", "cancel": "cancelled"}.get(error, "discarded")
    trace += [(name, state) for name, _ in methods(scenario, "job_finalize", own)]
    return trace, state, error


# The real thing.


class Failure(Exception):
    pass


def label(error):
    known = {trio.TooSlowError: "timeout", trioqueue.CancelJob: "cancel"}
    return None if error is None else known.get(type(error), str(error))


def build(number, behaviours, traces):
    def trace_of(subject):
        return traces[subject.id if isinstance(subject, trioqueue.Job) else "insert"]

    def around(name, how):
        @asynccontextmanager
        async def middleware(subject):
            trace_of(subject).append((name, "enter"))
            if how in ("fail before", "skip"):
                raise Failure(name) if how == "fail before" else trioqueue.Skip
            try:
                yield
            except Exception as error:
                trace_of(subject).append((name, label(error)))
                if how not in ("suppress", "fail after"):
                    raise
            else:
                trace_of(subject).append((name, None))
            if how == "fail after":
                raise Failure(name)

        return middleware

    def hook(name, how):
        def plain(subject, *rest):
            trace_of(subject).append((name, *map(label, rest)))
            if how == "fail":
                raise Failure(name)
            return {"replace": Failure(name), "clear": trioqueue.SUCCESS}.get(how)

        async def waiting(*args):
            await trio.lowlevel.cancel_shielded_checkpoint()
            return plain(*args)

        return waiting if number % 2 else plain

    return trioqueue.plugin(
        **{
            point: (around if point in MIDDLEWARE else hook)(f"{number}.{point}", how)
            for point, how in behaviours.items()
            if how
        }
    )


async def check(scenario, make_app):
    traces = defaultdict(list)
    pool = [build(number, behaviours, traces) for number, behaviours in enumerate(scenario.pool)]
    lists = ("plugins", "hooks", "middleware")
    app = make_app(**{name: [pool[n] for n in getattr(scenario, name)] for name in lists})

    async def handler(job):
        traces[job.id].append(("handler",))
        match ENDINGS[job.args.n]:
            case "fail":
                raise Failure("fail")
            case "cancel":
                raise trioqueue.CancelJob("cancel")
            case "timeout":
                await trio.sleep_forever()

    # Only the jobs that are meant to time out can, however slow the machine.
    kinds = {}
    for which, ending in set(scenario.batch):
        kinds[which, ending] = kind(
            f"{ending}{which}",
            max_attempts=1,
            timeout=0.02 if ending == "timeout" else None,
            plugins=[pool[n] for n in scenario.of_kinds[which]],
        )
        app.handler(kinds[which, ending])(handler)

    async with app.running(signals=False):
        before, inserted, error = await app.jobs.count(), [], None
        try:
            batch = [kinds[job](ENDINGS.index(job[1])) for job in scenario.batch]
            inserted = [job for job in await app.insert_many(batch) if not job.skipped]
        except Failure as failure:
            error = str(failure)
        assert (traces["insert"], error, bool(inserted)) == model_insert(scenario)
        assert await app.jobs.count() - before == len(inserted)
        jobs = await finish_all(app, inserted)

    for job, drawn in zip(jobs, scenario.batch, strict=bool(jobs)):
        trace, state, error = model_work(scenario, *drawn)
        assert (traces[job.id], job.state) == (trace, state)
        assert [error in stored.error for stored in job.errors] == [True] * (error is not None)


@settings(max_examples=120, suppress_health_check=list(HealthCheck))
@given(scenario=scenarios())
def test_the_calls_and_the_stored_outcomes_are_those_of_the_model(make_app, scenario):
    trio.run(check, scenario, make_app)
