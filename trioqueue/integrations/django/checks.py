"""What `manage.py check` says about the project's app."""

from datetime import datetime
from zoneinfo import ZoneInfo

from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from trioqueue.integrations.django.discovery import project_app
from trioqueue.model.schedules import Cron, PeriodicJob


def check_app(**_: object) -> list[checks.CheckMessage]:
    try:
        app = project_app()
    except ImproperlyConfigured as error:
        return [checks.Error(str(error), id="trioqueue.E001")]
    zone = settings.TIME_ZONE
    return [
        checks.Warning(
            f"The schedule {periodic.name} names no time zone, so it ticks at "
            f"{periodic.schedule}, although TIME_ZONE is {zone}.",
            hint='Give it timezone=settings.TIME_ZONE, or timezone="UTC" if you mean that.',
            id="trioqueue.W001",
        )
        for periodic in app._declared(PeriodicJob)
        if not periodic.names_zone and _depends_on_zone(periodic) and zone and not _is_utc(zone)
    ]


def _depends_on_zone(periodic: PeriodicJob) -> bool:
    """An interval does not, nor a cron string that matches every hour of every day."""
    ticks = periodic.ticks
    return isinstance(ticks, Cron) and set(ticks.expression.split()[-4:]) != {"*"}


def _is_utc(name: str) -> bool:
    """It has many names. London is not one of them, for half of the year."""
    now = datetime.now(ZoneInfo(name))
    return not any(now.replace(month=month, day=1).utcoffset() for month in (1, 7))
