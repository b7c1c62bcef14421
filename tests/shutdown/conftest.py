import textwrap

import pytest

from support import processes
from support.apps import sql

PRELUDE = """\
import asyncio, contextlib, os, sys, time
import trio, trioqueue
from support.apps import Work, kind
from support.program import announced, cooperate, file_appears, say, wait_for_file, watched_app
"""


@pytest.fixture
def start(tmp_path, reaped):
    """Starts a program. A keyword such as `flush_grace=1` sets that setting's variable."""

    def start(source, *arguments, **settings):
        source = PRELUDE + textwrap.dedent(source)
        return reaped(processes.script(source, tmp_path, *arguments, **_variables(settings)))

    return start


@pytest.fixture
def run(tmp_path, reaped):
    """Saves a program as service.py, and starts `trioqueue run` on it."""

    def run(source, *options, target="service:app", **settings):
        (tmp_path / "service.py").write_text(PRELUDE + textwrap.dedent(source))
        command = ["-m", "trioqueue", "run", target, *options]
        return reaped(processes.python(*command, cwd=tmp_path, **_variables(settings)))

    return run


@pytest.fixture
def database(database_url, schema):
    """The settings that give a program this test's schema. Ask for it before `start` or `run`."""
    return {"database_url": database_url, "schema": schema}


@pytest.fixture
def jobs(database_url, schema):
    """Reads columns of the jobs view, in order of id."""
    return lambda columns: sql(database_url, f"select {columns} from {schema}.jobs order by id")


def _variables(settings):
    settings = {"listen_addr": "127.0.0.1:0", **settings}
    return {f"TRIOQUEUE_{name.upper()}": value for name, value in settings.items()}
