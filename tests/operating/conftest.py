import json
import threading
from concurrent.futures import ThreadPoolExecutor

import attrs
import pytest
import trio
from scene import Scene

from support.processes import python


@attrs.frozen
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def is_one_line_error(self, *words):
        assert self.code in (1, 2)
        [line] = self.err.splitlines()
        return line.startswith("Error: ") and all(word in line for word in words)


@pytest.fixture
def launch(reaped, tmp_path, database_url, schema):
    """Starts `trioqueue WORDS` on this test's schema."""
    settings = {"TRIOQUEUE_DATABASE_URL": database_url, "TRIOQUEUE_SCHEMA": schema}

    def launch(*words, **environment):
        return reaped(python("-m", "trioqueue", *words, cwd=tmp_path, **settings | environment))

    return launch


@pytest.fixture
def cli(launch):
    """Runs `trioqueue WORDS` to its end, with `answer` as all of its standard input."""

    def cli(*words, answer="", **environment):
        process = launch(*words, **environment)
        process.end_input(answer)
        return Ran(process.wait(), "\n".join(process.lines), process.log)

    return cli


@pytest.fixture
def scene(app):
    """A `Scene` that has been played, whose app goes on running in a thread."""
    scene = Scene(app)

    async def run():
        async with app.running(signals=False):
            await scene.play()
            played.set()
            await app.shutdown.signal()

    played = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(trio.run, run)
        running.add_done_callback(lambda _: played.set())
        played.wait()
        if not running.done():
            yield scene
            app.shutdown.begin()
        running.result()
