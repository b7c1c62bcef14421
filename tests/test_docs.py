import os
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

import trioqueue
from support import run_page
from support.processes import python
from trioqueue.cli import COMMANDS

ROOT = Path(__file__).parent.parent
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if run_page.blocks(page)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, database_url, schema, tmp_path):
    for line, test, _ in run_page.blocks(page):
        if test is not None:
            assert page.name in (ROOT / test).read_text(), f"{test} does not run line {line}"
    settings = {
        "TRIOQUEUE_DATABASE_URL": database_url,
        "TRIOQUEUE_SCHEMA": schema,
        "TRIOQUEUE_LISTEN_ADDR": "127.0.0.1:0",
    }
    done = subprocess.run(
        [sys.executable, "-P", run_page.__file__, page],
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert done.returncode == 0, done.stderr

    # A page's own tests run as a reader would run them.
    source = "\n".join(text for _, test, text in run_page.blocks(page) if test is None)
    if "def test_" in source:
        (tmp_path / "test_page.py").write_text(source)
        with python(
            "-m", "pytest", cwd=tmp_path, TRIOQUEUE_TEST_DATABASE_URL=database_url
        ) as tests:
            assert tests.wait(90) == 0


def test_every_setting_and_command_is_in_the_manual():
    settings, commands = (
        Path(ROOT, "docs", page).read_text() for page in ("settings.md", "cli.md")
    )
    assert [f.name for f in attrs.fields(trioqueue.Settings) if f"`{f.name}`" not in settings] == []
    assert [name for name in COMMANDS if f"trioqueue {name}" not in commands] == []
