"""Which of several identical workers listen for new jobs."""

import pytest

from trioqueue.engine.fetch.standby import Attention, Standby


def woken_in_vain(rank, times=3, is_idle=True):
    standby = Standby()
    for _ in range(times):
        standby.claimed(10.0, was_woken=True, waited=None)
    standby.ranked(10.0, rank, 31, leads=rank == 0, is_idle=is_idle)
    return standby


@pytest.mark.parametrize(
    ("rank", "times", "is_idle", "attention"),
    [
        (0, 100, True, Attention.JOBS),
        (1, 2, True, Attention.JOBS),
        (1, 3, True, Attention.CONTROL),
        (20, 3, True, Attention.NOTHING),
        (20, 3, False, Attention.CONTROL),
    ],
)
def test_all_but_the_least_loaded_stand_by_once_woken_for_nothing(rank, times, is_idle, attention):
    assert woken_in_vain(rank, times, is_idle).attention is attention


def test_a_poll_that_finds_a_late_job_brings_it_back_for_a_while():
    standby = woken_in_vain(1)
    standby.claimed(11.0, was_woken=False, waited=0.01)
    assert standby.attention is Attention.CONTROL
    standby.claimed(11.0, was_woken=False, waited=0.5)
    for now, attention in (12.0, Attention.JOBS), (14.0, Attention.CONTROL):
        for _ in range(3):
            standby.claimed(now, was_woken=True, waited=None)
        standby.ranked(now, 1, 31, leads=False, is_idle=True)
        assert standby.attention is attention


def test_it_listens_as_soon_as_it_leads():
    standby = woken_in_vain(20)
    standby.ranked(11.0, 3, 31, leads=True, is_idle=True)
    assert standby.attention is Attention.JOBS


def test_only_one_that_is_relied_on_or_leaving_calls_for_help_and_not_too_often():
    first, other, alone = woken_in_vain(0), woken_in_vain(1), Standby()
    assert [first.must_call_for_help(now) for now in (10.0, 10.1, 10.6)] == [True, False, True]
    assert not other.must_call_for_help(10.0)
    assert other.must_call_for_help(10.0, is_leaving=True)
    alone.ranked(10.0, 0, 0, leads=True, is_idle=True)
    assert not alone.must_call_for_help(10.0, is_leaving=True)
