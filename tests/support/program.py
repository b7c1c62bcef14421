"""For the programs that tests run as processes: an app that prints what happens to it."""

import os
import sys
import time
from contextlib import asynccontextmanager

import trio

import trioqueue


def say(*words):
    """One write, so that the lines of threads and processes never mix."""
    os.write(1, f"{' '.join(map(str, words))}\n".encode())


@asynccontextmanager
async def announced(name):
    say("open", name)
    try:
        yield name
    finally:
        say("close", name)


def watched_app(**arguments):
    """Prints "open cache", "close cache" and "flush"."""
    app = trioqueue.App(plugins=[trioqueue.plugin(flush=lambda: say("flush"))], **arguments)
    app.resource(lambda: announced("cache"))
    return app


def wait_for_file(name):
    """How a test lets a program go on: it creates the file."""
    while not os.path.exists(name):
        time.sleep(0.01)


async def file_appears(name):
    await trio.to_thread.run_sync(wait_for_file, name, abandon_on_cancel=True)


def cooperate(app, *jobs):
    """Insert `jobs`, wait for a signal, and exit with the result."""

    async def main():
        stop = app.shutdown.signal()
        async with app.running():
            if jobs:
                await app.insert_many(jobs)
            say("ready", *app.http_address[1:] if app.serves_http else ())
            await stop
            say("stopping")
            result = await app.shutdown.drained()
        say(result.name)
        return result.code

    sys.exit(trio.run(main))
