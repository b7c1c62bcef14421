"""What is asked of the database for one queue."""

from trioqueue.engine.execute.buffer import QueueBuffer
from trioqueue.engine.fetch.planner import ClaimPlanner, Room
from trioqueue.store.claims import Claimed, QueueReport


def planner_of(kinds=("mail",), runners=None, concurrency=10):
    return ClaimPlanner(QueueBuffer("default", concurrency, lambda: None), kinds, runners or {})


def answer(planner, now, **report):
    planner.answered(Claimed(QueueReport(now=0.0, **report), []), now, 0.001)


def work_quickly(planner, jobs):
    for _ in range(jobs):
        planner.buffer.count_start()
        planner.buffer.count_end(0.0)


def test_it_asks_for_the_free_slots_and_then_waits_for_news():
    planner = planner_of()
    planner.buffer.count_start()
    assert planner.request(1.0, Room()).wanted == 9
    answer(planner, 1.0)
    assert planner.request(2.0, Room()) is None
    planner.notify()
    assert planner.request(2.0, Room()).wanted == 9


def test_quick_jobs_are_prefetched_unless_a_limit_forbids_it():
    wanted = []
    for forbids in False, True:
        planner = planner_of()
        planner.request(1.0, Room())
        answer(planner, 1.0, more=True, forbids_prefetch=forbids)
        work_quickly(planner, 1000)
        wanted.append(planner.request(2.0, Room()).wanted)
    assert wanted == [110, 10]


def test_the_kinds_of_a_full_runner_are_left_out():
    planner = planner_of(["mail", "resize"], {"resize": "thread"})
    assert planner.request(1.0, Room(capacities={"thread": 4})).kinds == ["mail", "resize"]
    answer(planner, 1.0, more=True)
    full = Room(capacities={"thread": 0}, full=frozenset({"thread"}))
    assert planner.request(2.0, full).kinds == ["mail"]


def test_a_queue_whose_only_runner_is_full_is_not_asked():
    planner = planner_of(["resize"], {"resize": "thread"})
    full = Room(capacities={"thread": 0}, full=frozenset({"thread"}))
    assert planner.request(1.0, full) is None
    assert planner.is_behind(1.0, full)
