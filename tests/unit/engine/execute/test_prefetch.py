"""How many jobs are claimed before slots are free for them."""

import pytest

from trioqueue.engine.execute.prefetch import PrefetchEstimator


def estimate(*, jobs, each, within, concurrency=100, most=2000):
    estimator = PrefetchEstimator()
    estimator.estimate(0.0, concurrency, most)
    for _ in range(jobs):
        estimator.count(each)
    return estimator.estimate(within, concurrency, most)


def test_nothing_is_prefetched_before_a_job_has_finished():
    assert PrefetchEstimator().estimate(5.0, 100, 2000) == 0


def test_it_aims_at_what_finishes_in_a_tenth_of_a_second():
    assert estimate(jobs=1000, each=0.001, within=0.5) == 200


@pytest.mark.parametrize("each", [0.101, 5.0])
def test_slow_jobs_are_never_prefetched(each):
    assert estimate(jobs=1000, each=each, within=0.01, concurrency=100_000) == 0


def test_a_burst_counts_only_as_much_as_the_slots_can_sustain():
    assert estimate(jobs=64, each=1 / 16, within=0.004, concurrency=10) == 16


def test_the_bound_holds():
    assert estimate(jobs=10_000, each=0.0, within=0.01, most=50) == 50


def test_an_estimate_outlasts_a_short_lull_but_not_a_long_one():
    estimator = PrefetchEstimator()
    estimator.estimate(0.0, 100, 2000)
    for _ in range(1000):
        estimator.count(0.0)
    assert [estimator.estimate(now, 100, 2000) for now in (1.0, 1.05, 1.2)] == [100, 100, 0]
