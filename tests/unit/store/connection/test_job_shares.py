import pytest
from hypothesis import given
from hypothesis import strategies as st

from trioqueue.store.connection.pool import job_shares


@pytest.mark.parametrize(("size", "shares"), [(1, [1]), (2, [1]), (3, [1, 2]), (10, [7, 8])])
def test_jobs_get_a_connection_from_a_pool_of_any_size(size, shares):
    assert job_shares(size) == shares


@given(st.integers(3, 10_000))
def test_jobs_leave_a_fifth_to_other_callers_and_one_for_a_job_that_needs_two(size):
    held, in_all = job_shares(size)
    assert size - in_all == max(size // 5, 1)
    assert 0 < held == in_all - 1
