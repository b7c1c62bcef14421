"""Cron strings mean what people take them to mean."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from trioqueue import ConfigurationError
from trioqueue.model.schedules import parse_schedule


def parse(text):
    return parse_schedule(text, ZoneInfo("UTC"))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("0 9 * * SAT-SUN", "0 9 * * 6,0"),
        ("0 9 * * fri-mon,wed", "0 9 * * 5,6,0,1,WED"),
        ("0 9 * * FRI-TUE/2", "0 9 * * 5,0,2"),
        ("0 9 * * 7-2", "0 9 * * 0,1,2"),
        ("0 9 * * 7-SUN", "0 9 * * 0"),
        ("0 0 1 NOV-FEB *", "0 0 1 11,12,1,2 *"),
        ("0 22-2 * * *", "0 22,23,0,1,2 * * *"),
        ("50-10/10 0 30-2 * *", "50,0,10 0 30,31,1,2 * *"),
        ("0 0 12 ? * MON", "0 0 12 * * MON"),
        ("0 0 12 1 * ? *", "0 0 12 1 * *"),
        ("/5 * * * *", "*/5 * * * *"),
        ("0 9 * January Monday-Thurs", "0 9 * JAN MON-THU"),
        ("0 9, 17 * * *", "0 9,17 * * *"),
        ("0 9 * * FRIL", "0 9 * * 5L"),
        ("@minutely", "* * * * *"),
    ],
)
def test_an_ordinary_spelling_is_accepted(typed, meant):
    assert parse(typed).spec == parse(meant).spec == f"{meant} in UTC"


@pytest.mark.parametrize(
    "text", ["0 9 * * MON-FRI", "0 9 * * 0-7/2", "0 9 LW * 5L", "05 1-1/2 * JUL FRI#2", "0 0 * * 7"]
)
def test_a_standard_string_keeps_its_spec(text):
    assert parse(text).spec == f"{text} in UTC"


@pytest.mark.parametrize(
    "text",
    ["0 25-2 * * *", "0 22-2/0 * * *", "0 9 * * MONKEY", "0 0 9 * * ? 2030", "0 9 * * 8-1", "?"],
)
def test_nonsense_is_refused(text):
    with pytest.raises(ConfigurationError, match="not a valid cron string"):
        parse(text)


def test_a_range_of_weekdays_ticks_on_each_day_from_its_first_to_its_last():
    days = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]
    for first in range(7):
        for length in range(1, 8):
            ticks = parse(f"0 0 ? * {days[first]}-{days[(first + length - 1) % 7]}")
            at = datetime(2030, 1, 1, tzinfo=UTC)
            seen = {(at := ticks.after(at)).weekday() for _ in range(7)}
            assert seen == {(first + n) % 7 for n in range(length)}
