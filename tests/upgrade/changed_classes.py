"""Kinds whose args need more than plain JSON, or whose class differs between the releases."""

from datetime import datetime

import attrs

import trioqueue


@trioqueue.job("meeting")
@attrs.frozen
class Meeting:
    """Its result is the name of the zone that it arrived with."""

    at: datetime


@trioqueue.job("shrinking")
@attrs.frozen
class Wide:
    """The old release's class."""

    n: int
    removed: str


@trioqueue.job("shrinking")
@attrs.frozen
class Narrow:
    """This checkout's class. Its result is `n`."""

    n: int


def handle_meetings(app):
    @app.handler(Meeting)
    async def meet(job):
        return getattr(job.args.at.tzinfo, "key", None)


def handle_narrow(app):
    @app.handler(Narrow)
    async def work(job):
        return job.args.n
