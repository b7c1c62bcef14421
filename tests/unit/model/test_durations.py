import math
from datetime import timedelta

import pytest

from trioqueue.model.durations import MAX_SECONDS, parse_duration, to_seconds


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("30", 30),
        ("500ms", 0.5),
        (".5s", 0.5),
        ("2m", 120),
        ("1.5 H", 5400),
        ("7d", 604800),
        ("Forever", math.inf),
    ],
)
def test_a_typed_duration_is_read_in_its_unit(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "s", "-1", "1h30m", "1e3", "nan", "1w", "٣"])
def test_other_text_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="such as 30, 500ms"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("value", "seconds"), [(0, 0), (timedelta(minutes=1.5), 90), (MAX_SECONDS, MAX_SECONDS)]
)
def test_a_number_or_a_timedelta_becomes_seconds(value, seconds):
    assert to_seconds(value, "delay", ValueError) == seconds


@pytest.mark.parametrize(
    "value", [True, "1", None, -1, timedelta(seconds=-1), math.nan, math.inf, MAX_SECONDS + 1]
)
def test_anything_else_raises_the_callers_error_and_names_the_field(value):
    with pytest.raises(LookupError, match=r"^delay must be"):
        to_seconds(value, "delay", LookupError)


def test_zero_can_be_refused():
    with pytest.raises(ValueError, match="above zero"):
        to_seconds(0, "lease", ValueError, zero=False)
