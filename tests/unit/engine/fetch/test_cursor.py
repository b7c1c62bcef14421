"""When a queue is looked at next, and from where."""

import math

import pytest

from trioqueue.engine.fetch.cursor import HEAD, Cursor
from trioqueue.store.claims import Position, QueueReport, Surveyed

LAST = Position(0, 100.0, 7)


def claim(cursor, now, last=None, took=0.001, **report):
    """Gives where the claim started."""
    cursor.begin(now)
    start = HEAD if cursor.is_rescan else cursor.position
    cursor.end(QueueReport(now=0.0, **report), last, now, took)
    return start


def test_a_claim_starts_where_the_last_one_stopped():
    cursor = Cursor()
    assert claim(cursor, 0.0, LAST, more=True) is HEAD
    assert cursor.look_at == 0.0
    assert claim(cursor, 0.005) == LAST


@pytest.mark.parametrize(("took", "rescan_at"), [(0.001, 0.01), (0.03, 0.3), (5.0, 0.75)])
def test_it_returns_to_the_head_less_often_the_more_that_costs(took, rescan_at):
    cursor = Cursor()
    claim(cursor, 0.0, LAST, took)
    assert claim(cursor, rescan_at * 0.9) == LAST
    assert cursor.look_at == pytest.approx(rescan_at)
    assert claim(cursor, rescan_at * 1.01) is HEAD


def test_an_empty_queue_is_left_alone_until_a_job_is_due():
    cursor = Cursor()
    claim(cursor, 10.0)
    assert cursor.look_at == math.inf
    claim(cursor, 11.0, due_in=30.0)
    assert cursor.look_at == 41.0


def test_a_notification_during_a_claim_is_not_lost():
    cursor = Cursor()
    cursor.begin(1.0)
    cursor.notify()
    cursor.end(QueueReport(now=0.0), None, 1.0, 0.001)
    assert cursor.look_at == 0.0


def test_it_looks_again_after_a_notification_only_if_some_insert_sent_none():
    cursor = Cursor()
    claim(cursor, 0.0)
    cursor.notify()
    claim(cursor, 10.0)
    assert cursor.look_at == math.inf

    cursor.notify()
    claim(cursor, 20.0, took=0.0, unannounced=1)
    looks = []
    while cursor.look_at < math.inf:
        looks.append(cursor.look_at)
        claim(cursor, cursor.look_at, took=0.0, unannounced=1)
    assert looks == pytest.approx([20.01, 20.05, 20.25])


def test_jobs_that_a_limit_holds_back_are_asked_for_again():
    cursor = Cursor()
    claim(cursor, 1.0, held_back=True)
    assert cursor.look_at == 1.25


def test_it_keeps_its_place_until_a_survey_is_done():
    cursor = Cursor()
    claim(cursor, 0.0, LAST, surveyed=Surveyed(None, None, is_done=True))
    claim(cursor, 1.0, LAST, is_crowded=True)
    assert cursor.survey == {}
    claim(cursor, 2.0, surveyed=Surveyed({"so": "far"}, [1], is_done=False))
    assert (cursor.position, cursor.look_at) == (LAST, 2.0)
    cursor.begin(2.001)
    assert cursor.as_request()["survey"] == {"so": "far"}


def test_a_search_past_jobs_that_do_not_fit_is_not_sent_back_to_the_head():
    cursor = Cursor()
    for step in range(10):
        start = claim(cursor, step / 2, more=True, is_searching=True, position=LAST)
        assert start == (LAST if step else HEAD)


def test_what_it_was_told_is_forgotten_now_and_then():
    cursor = Cursor()
    claim(cursor, 0.0, bookmark={"a": 1}, surveyed=Surveyed({"b": 2}, [1], is_done=True))
    claim(cursor, 59.0)
    assert (cursor.bookmark, cursor.survey) == ({"a": 1}, {"b": 2})
    cursor.begin(61.0)
    assert (cursor.bookmark, cursor.survey) == (None, {})
