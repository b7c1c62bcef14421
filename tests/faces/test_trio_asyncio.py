"""The bridge patches asyncio for the whole process, so each test is a process."""

import sys

import pytest

from support.processes import TESTS, python, script
from support.run_page import blocks

PROGRAM = """
from trioqueue.integrations.trio_asyncio import AsyncioBridge

import asyncio, contextlib
import trio, trioqueue
from support.apps import Work, finish, kind

app = trioqueue.App()
bridge = AsyncioBridge(app)

@contextlib.asynccontextmanager
async def open_client():
    yield asyncio.get_running_loop()
    await asyncio.sleep(0)
    print("client closed")

client = bridge.resource(open_client)

async def double(n):
    await asyncio.sleep(0.001)
    assert asyncio.get_running_loop() is client.value
    return 2 // n

@app.handler(Work)
async def work(job):
    return await bridge.call(double, job.args.n)

Slow = kind("slow", timeout=0.05, max_attempts=1)

async def hang():
    try:
        await asyncio.sleep(1000)
    finally:
        print("cancelled")

@app.handler(Slow)
async def slow(job):
    await bridge.call(hang)

async def main():
    async with app.running(signals=False):
        loop = client.value
        print((await finish(app, Work(1))).result)
        print((await finish(app, Work(0), max_attempts=1)).errors[0].error.split(":")[0])
        print((await finish(app, Slow())).errors[0].error.split(":")[0])
    print(app.shutdown.result.name, loop.is_closed())

trio.run(main)
trio.run(main)
"""


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="trio-asyncio does not load")
def test_a_trio_handler_awaits_asyncio_code_on_a_loop_that_ends_with_the_run(
    tmp_path, reaped, database_url, schema
):
    settings = {"TRIOQUEUE_DATABASE_URL": database_url, "TRIOQUEUE_SCHEMA": schema}
    program = reaped(script(PROGRAM, tmp_path, **settings))
    assert program.wait() == 0
    assert program.lines == 2 * [
        *["2", "ZeroDivisionError", "cancelled", "trio.TooSlowError"],
        *["client closed", "SUCCESS True"],
    ]


def test_where_it_cannot_load_the_error_points_to_the_asyncio_runner(reaped):
    hide = "import sys; sys.modules['trio_asyncio'] = None; " * (sys.version_info < (3, 14))
    program = reaped(python("-c", f"{hide}import trioqueue.integrations.trio_asyncio"))
    assert program.wait() == 1
    assert 'runner="asyncio"' in program.log.splitlines()[-1]


def test_nothing_else_imports_it(reaped):
    source = "import sys; from trioqueue import *; App(); sys.exit('trio_asyncio' in sys.modules)"
    assert reaped(python("-c", source)).wait() == 0


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="trio-asyncio does not load")
def test_the_example_in_the_manual(tmp_path, reaped):
    [source] = [text for _, test, text in blocks(TESTS.parent / "docs/frameworks.md") if test]
    program = reaped(script(f"{source}\napp.run_blocking()", tmp_path))
    program.expect("rested")
    assert program.stop() == 0
