import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import run_page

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
