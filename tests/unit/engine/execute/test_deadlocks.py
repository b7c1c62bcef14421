import pytest

from trioqueue import Queue
from trioqueue.engine.execute.deadlocks import Limits, Waiter, deadlocked
from trioqueue.store.jobs import DueJob


def waiter(id, awaits, queue="a", key=None):
    return Waiter(id=id, kind="async", queue=queue, key=key, awaited=frozenset([awaits]))


def due(id, queue="a", key=None, kind="async"):
    return DueJob(id=id, kind=kind, queue=queue, key=key)


CASES = {
    "a full queue": (Queue(2), [waiter(1, 8), waiter(2, 9)], [due(8), due(9)], {1, 2}),
    "a slot is left": (Queue(3), [waiter(1, 8), waiter(2, 9)], [due(8), due(9)], set()),
    "one waits for a job that runs elsewhere": (
        Queue(2),
        [waiter(1, 8), waiter(2, 9)],
        [due(8)],
        set(),
    ),
    "another queue has room": (Queue(1), [waiter(1, 8)], [due(8, "b")], set()),
    "two queues wait for each other": (
        Queue(1),
        [waiter(1, 8), waiter(2, 9, "b")],
        [due(8, "b"), due(9)],
        {1, 2},
    ),
    "a chain that will move": (Queue(1), [waiter(1, 8), waiter(2, 9, "b")], [due(8, "b")], set()),
    "a cycle": (Queue(), [waiter(1, 2), waiter(2, 1), waiter(3, 7)], [], {1, 2}),
    "its own key": (Queue(ordered=True), [waiter(1, 8, key="k")], [due(8, key="k")], {1}),
    "another key": (Queue(ordered=True), [waiter(1, 8, key="k")], [due(8, key="j")], set()),
    "no key": (Queue(key_limit=1), [waiter(1, 8)], [due(8)], set()),
    "a kind for another process": (Queue(1), [waiter(1, 8)], [due(8, kind="theirs")], set()),
}


@pytest.mark.parametrize(("queue", "waiters", "jobs", "expected"), CASES.values(), ids=CASES)
def test_only_those_that_nothing_else_can_free_are_deadlocked(queue, waiters, jobs, expected):
    limits = Limits(queues={"a": queue, "b": queue}, runners={"async": "trio"}, capacities={})
    found = deadlocked(waiters, {job.id: job for job in jobs}, limits)
    assert {each.id for each in found} == expected
