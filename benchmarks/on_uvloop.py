"""The event loop of every peer."""

from asyncio import gather, sleep

import uvloop

__all__ = ["gather", "run", "sleep"]


def run(function, *args):
    return uvloop.run(function(*args))
