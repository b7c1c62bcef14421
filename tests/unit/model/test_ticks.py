from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trioqueue import ConfigurationError
from trioqueue.model.schedules import latest_tick, parse_schedule, parse_zone


def schedule(spec, zone="UTC"):
    return parse_schedule(spec, parse_zone(zone))


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def ticks_after(ticks, moment, count):
    return [moment := ticks.after(moment) for _ in range(count)]


def test_processes_that_start_at_different_times_agree_on_an_intervals_ticks():
    starts = ["2025-01-01 00:00", "2025-01-01 00:07:31", "2025-01-01 00:14:59.999999"]
    assert {schedule(900).after(utc(start)) for start in starts} == {utc("2025-01-01 00:15")}


@pytest.mark.parametrize(
    ("spec", "zone", "start", "expected"),
    [
        # 02:30 is skipped, so it fires when the clocks reach 03:00.
        ("30 2 * * *", "Europe/Paris", "03-29 12:00", ["03-30 01:00", "03-31 00:30"]),
        # 02:30 comes twice, and fires the first time.
        ("30 2 * * *", "Europe/Paris", "10-25 12:00", ["10-26 00:30", "10-27 01:30"]),
        # An hourly schedule stays hourly, both ways.
        ("30 * * * *", "Europe/Paris", "10-26 00:00", ["10-26 00:30", "10-26 01:30"]),
        ("30 * * * *", "Europe/Paris", "03-30 00:00", ["03-30 00:30", "03-30 01:30"]),
        # These clocks go from 02:00 to 02:30.
        ("15 2 * * *", "Australia/Lord_Howe", "10-04 00:00", ["10-04 15:30", "10-05 15:15"]),
    ],
)
def test_a_change_of_the_clocks_neither_loses_nor_doubles_a_tick(spec, zone, start, expected):
    found = ticks_after(schedule(spec, zone), utc(f"2025-{start}"), 2)
    assert found == [utc(f"2025-{text}") for text in expected]


@given(st.sampled_from([0.1, 7, "*/5 * * * *", "0 9 * * MON-FRI"]), st.integers(0, 30), st.data())
def test_the_latest_missed_tick_is_the_one_that_stepping_would_find(spec, missed, data):
    ticks = schedule(spec, "Europe/Paris")
    *past, following = ticks_after(ticks, utc("2025-10-25 23:30"), missed + 2)
    gap = following - past[-1] - timedelta.resolution
    until = past[-1] + data.draw(st.timedeltas(timedelta(0), gap))
    assert latest_tick(ticks, past[0], until) == past[-1]


def test_years_of_missed_ticks_are_not_stepped_through():
    until = utc("2030-01-01 00:00:00.25")
    assert latest_tick(schedule(0.1), utc("2000-01-01"), until) == utc("2030-01-01 00:00:00.2")


@pytest.mark.parametrize("spec", [0.09, True, "0 0 30 2 *", "hourly"])
def test_a_schedule_that_cannot_tick_is_refused(spec):
    with pytest.raises(ConfigurationError):
        schedule(spec)


def test_a_zone_is_found_in_any_case_and_a_misspelt_one_is_corrected():
    assert parse_zone(" europe/paris").key == "Europe/Paris"
    with pytest.raises(ConfigurationError, match="did you mean 'Europe/Paris'"):
        parse_zone("Europe/Pariss")
