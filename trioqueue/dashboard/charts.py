"""Activity as bars, which a template draws."""

import math
from collections.abc import Callable, Sequence

import attrs

from trioqueue import Activity, display


@attrs.frozen
class Bar:
    """One period of a chart."""

    # From 0 to 100.
    height: float
    label: str


@attrs.frozen
class Chart:
    """One measure over time, with its captions already in words."""

    name: str
    title: str
    latest: str
    summary: str
    top: str
    bars: list[Bar]


def draw(activity: Sequence[Activity]) -> list[Chart]:
    def chart(
        name: str, title: str, values: list[float], words: Callable[[float], str], summary: str
    ) -> Chart:
        top = _round_up(max(values))
        bars = [
            Bar(max(100 * value / top, 1.5 * bool(value)), f"{at.start:%X %Z}: {words(value)}")
            for value, at in zip(values, activity, strict=True)
        ]
        return Chart(name, title, words(values[-1]), summary, words(top), bars)

    def of_count(name: str, title: str) -> Chart:
        counts = [getattr(period, name) for period in activity]
        rates = [count / activity[0].seconds for count in counts]
        return chart(name, title, rates, _rate, f"{sum(counts):,} in all")

    waits = [period.longest_wait for period in activity]
    longest = f"{display.duration(max(waits))} at most"
    return [
        of_count("completed", "Throughput"),
        of_count("failed", "Failures"),
        chart("waited", "Waiting time", waits, display.duration, longest),
    ]


def _rate(value: float) -> str:
    return f"{value:,.0f}/s" if value >= 10 else f"{value:.2g}/s"


def _round_up(value: float) -> float:
    if value <= 0:
        return 1
    unit = 10.0 ** math.floor(math.log10(value))
    return math.ceil(value / unit) * unit
