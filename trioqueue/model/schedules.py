"""When a schedule ticks. Free of I/O and clocks."""

import zoneinfo
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol

import attrs
from cronsim import CronSim, CronSimError

from trioqueue.model.checks import suggest
from trioqueue.model.cron import standard_cron
from trioqueue.model.durations import to_seconds
from trioqueue.model.errors import ConfigurationError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SHORTEST_INTERVAL = 0.1


class Ticks(Protocol):
    """The times at which a schedule fires: an interval, or a cron string in a time zone."""

    @property
    def spec(self) -> str:
        """In words. Two schedules with the same spec tick alike."""

    def after(self, moment: datetime) -> datetime:
        """The first tick later than `moment`, in UTC."""


@attrs.frozen
class Interval:
    """Ticks a fixed time apart, counted from 1970 so that every process agrees on them."""

    length: timedelta

    @property
    def spec(self) -> str:
        return f"every {self.length.total_seconds():.15g} s"

    def after(self, moment: datetime) -> datetime:
        return _EPOCH + ((moment - _EPOCH) // self.length + 1) * self.length


@attrs.frozen
class Cron:
    """Ticks when the clocks of `zone` match a cron string, across changes of daylight saving."""

    expression: str
    zone: zoneinfo.ZoneInfo

    @property
    def spec(self) -> str:
        return f"{self.expression} in {self.zone.key}"

    def after(self, moment: datetime) -> datetime:
        # cronsim is given naive times, because it errs in zones whose clocks move by half an hour.
        # If clocks are about to go back, earlier local times will recur, so start from those.
        starts = [
            self._wall(moment + ahead) - ahead for ahead in (timedelta(0), timedelta(hours=3))
        ]
        later: list[datetime] = []
        for wall in CronSim(self.expression, min(starts)):
            instants = self._instants(wall)
            later += [instant for instant in instants if instant > moment]
            if instants and instants[0] > moment:
                return min(later)
        raise CronSimError("it never matches")

    def _instants(self, wall: datetime) -> list[datetime]:
        """When the local time `wall` ticks, if a change of the clocks skips or repeats it.

        With * for the minute or hour, whenever clocks show it. Otherwise exactly once.
        """
        minute, hour = self.expression.split()[-5:-3]
        if minute.startswith("*") or hour.startswith("*"):
            return self._showing(wall)
        while not (instants := self._showing(wall)):
            wall = wall.replace(second=0) + timedelta(minutes=1)
        return instants[:1]

    def _showing(self, wall: datetime) -> list[datetime]:
        """When clocks show this time: never, once or twice."""
        instants = {wall.replace(tzinfo=self.zone, fold=fold).astimezone(UTC) for fold in (0, 1)}
        return sorted(at for at in instants if self._wall(at) == wall)

    def _wall(self, instant: datetime) -> datetime:
        return instant.astimezone(self.zone).replace(tzinfo=None, fold=0)


def latest_tick(ticks: Ticks, first: datetime, until: datetime) -> datetime:
    """The last tick from `first` to `until`, by bisection: millions may have been missed."""
    latest, high = first, until
    while (following := ticks.after(latest)) <= high:
        middle = following + (high - following) / 2
        if (later := ticks.after(middle)) <= high:
            latest = later
        else:
            latest, high = following, middle
    return latest


def parse_zone(name: object) -> zoneinfo.ZoneInfo:
    if isinstance(name, zoneinfo.ZoneInfo):
        return name
    if name is UTC:
        return zoneinfo.ZoneInfo("UTC")
    text = str(name).strip()
    try:
        return zoneinfo.ZoneInfo(text)
    except LookupError, ValueError, OSError:
        known = zoneinfo.available_timezones()
    for key in known:
        if key.lower() == text.lower():
            return zoneinfo.ZoneInfo(key)
    hint = suggest(text, known)
    remedy = hint if hint.startswith("did") else 'use a name such as "Europe/Paris"'
    raise ConfigurationError(f"unknown time zone {text!r}: {remedy}")


def parse_schedule(schedule: object, zone: zoneinfo.ZoneInfo) -> Ticks:
    if isinstance(schedule, str):
        cron = Cron(standard_cron(schedule), zone)
        try:
            cron.after(datetime(2025, 1, 1, tzinfo=UTC))
        except CronSimError as error:
            raise ConfigurationError(
                f"{schedule!r} is not a valid cron string ({error}); "
                'write minute, hour, day, month and weekday, as in "30 2 * * MON-FRI"'
            ) from None
        return cron
    seconds = to_seconds(schedule, "a schedule that is not a cron string", ConfigurationError)
    if seconds < _SHORTEST_INTERVAL:
        raise ConfigurationError(f"an interval must be {_SHORTEST_INTERVAL} s or more: {seconds} s")
    return Interval(timedelta(seconds=seconds))


@attrs.frozen(eq=False)
class PeriodicJob:
    """A schedule, as `app.periodic` declared it."""

    name: str
    ticks: Ticks
    timezone: zoneinfo.ZoneInfo
    # The job's args, or a function from the tick's time to args or None.
    args: Any = attrs.field(repr=False)
    options: Mapping[str, object] = attrs.field(repr=False)
    # Whether `timezone` was given, and is not just the default.
    names_zone: bool = attrs.field(repr=False)

    @property
    def schedule(self) -> str:
        return self.ticks.spec


@attrs.frozen
class ScheduleInfo:
    """A schedule, as the database holds it. It is `active` while a live process declares it."""

    name: str
    schedule: str
    next_at: datetime
    last_at: datetime | None
    last_job_id: int | None
    active: bool
