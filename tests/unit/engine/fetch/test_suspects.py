import math

from hypothesis import given
from hypothesis import strategies as st

from trioqueue.engine.execute.buffer import QueueBuffer
from trioqueue.engine.fetch.suspects import Offer, SuspectPlanner
from trioqueue.model.attempt import Attempt, Claim
from trioqueue.store.claims import Claimed, QueueReport
from trioqueue.store.suspects import Suspect


def suspect(id, at_once=None, queue="a", crowd=10, watched_for=100, **more):
    return Suspect(
        id=id, queue=queue, kind="k", crowd=crowd, at_once=at_once, watched_for=watched_for, **more
    )


def lone(id, **more):
    return suspect(id, 1, crowd=1, runs_alone=True, **{"may_drain": True} | more)


class Process:
    def __init__(self, *suspects):
        self.buffers = {name: QueueBuffer(name, 1000, lambda: None) for name in "ab"}
        self.planner = SuspectPlanner(list(self.buffers.values()), [])
        self.planner.listed(suspects, 0.0)

    def offer(self, now, is_idle=False):
        return self.planner.offer(now, lambda: is_idle)

    def claim(self, now, *ids, queue="a", priority=0):
        claim = Claim(queue=queue, worker=1, number=1, claimed_at=now, expires_at=math.inf)
        attempts = [Attempt(claim, id, "k", "{}", 1, 1, priority, 0.0, 0.0) for id in ids]
        self.planner.answered(queue, Claimed(QueueReport(now=now, more=bool(ids)), attempts), now)
        return attempts


def test_without_suspects_it_restricts_nothing_and_asks_only_once():
    process = Process()
    assert process.planner.next_look(0.0) == 0.0
    process.planner.begin_listing()
    process.planner.listed([], 0.0)
    assert (process.offer(0.0), process.planner.next_look(0.0)) == (Offer(), math.inf)


@given(st.lists(st.integers(1, 8), min_size=1, max_size=30), st.randoms(use_true_random=False))
def test_no_suspect_runs_among_more_than_it_may_and_all_run_in_the_end(limits, random):
    process = Process(*(suspect(id, most, watched_for=10**6) for id, most in enumerate(limits)))
    running, started = [], []
    for now in range(4 * len(limits)):
        if offered := process.offer(now).ids.get("a"):
            ids = random.sample(offered, random.randint(1, len(offered)))
            running += process.claim(now, *ids)
            started += ids
        elif running:
            running.pop(random.randrange(len(running))).is_settled = True
        assert all(len(running) <= limits[each.id] for each in running)
    assert sorted(started) == list(range(len(limits)))


def test_suspects_are_claimed_one_at_a_time_and_a_moment_apart():
    process = Process(*map(suspect, range(3)))
    assert (process.offer(0.0).most, process.offer(0.0).ids) == ({"a": 1}, {"a": [0, 1, 2]})
    [first] = process.claim(0.0, 0)
    assert process.offer(0.001).most == {"a": 0}
    process.buffers["a"].waiting.append(first)
    assert process.offer(0.1).most == {"a": 0}
    process.buffers["a"].waiting.clear()
    assert process.offer(0.2).most == {"a": 1}


def test_a_large_crowd_is_claimed_in_batches():
    assert Process(suspect(1, crowd=2000)).offer(0.0).most == {"a": 16}


def test_more_urgent_jobs_are_claimed_at_full_speed_with_the_suspects_still_on_offer():
    process = Process(suspect(1, priority=5))
    assert process.offer(0.0).renewed == {"a"}
    process.claim(0.0, 99)
    assert process.offer(0.1) == Offer(ids={"a": [1]})


def test_a_suspect_that_cannot_start_leaves_its_turn_to_another():
    process = Process(suspect(1, 1), suspect(2, 1, queue="b"))
    assert process.offer(0.0).ids == {"a": [1]}
    process.claim(0.0)
    assert process.offer(0.1).ids == {"b": [2]}


def test_a_lone_suspect_has_the_process_only_until_it_has_outlasted_its_crashes():
    process = Process(lone(1, watched_for=10))
    assert process.offer(0.0) == Offer(most={"a": 0, "b": 0})
    assert process.offer(1.0, is_idle=True).most == {"a": 1, "b": 0}
    process.claim(1.0, 1)
    assert process.offer(10.9).most == {"a": 0, "b": 0}
    assert process.offer(11.0) == Offer()


def test_only_the_chosen_process_is_emptied_but_any_idle_one_takes_it():
    process = Process(lone(1, may_drain=False))
    assert process.offer(0.0) == Offer()
    assert process.offer(0.0, is_idle=True).ids == {"a": [1]}


def test_emptying_takes_a_quarter_of_the_time_and_outwaits_any_job_in_the_end():
    process = Process(lone(1))
    held = "".join("x" if process.offer(now).most else " " for now in range(2040))
    assert [len(wait) for wait in held.split()] == [2, 4, 8, 16, 32, 64, 128, 256]


def test_lone_suspects_follow_each_other_at_once_only_if_no_other_job_waits():
    process = Process(lone(1), lone(2))
    process.offer(0.0, is_idle=True)
    process.claim(0.0, 1)[0].is_settled = True
    assert process.offer(1.0, is_idle=True) == Offer()
    process.claim(1.0)
    assert process.offer(1.1, is_idle=True).ids == {"a": [2]}
