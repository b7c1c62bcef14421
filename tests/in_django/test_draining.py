"""The test kit under Django's test runner, above all in the transaction of a `TestCase`."""

import shutil
from pathlib import Path

from support.apps import sql

CASES = Path(__file__).with_name("draining")


def test_djangos_test_cases_pass_and_leave_no_job_behind(project, tmp_path):
    shutil.copytree(CASES, tmp_path / "shop", dirs_exist_ok=True)
    (tmp_path / "shop/cases.py").rename(tmp_path / "shop/tests.py")
    count = (CASES / "cases.py").read_text().count("def test_")
    assert f"Ran {count} tests" in project.manage("test").log
    assert sql(project.url, "select to_regnamespace('trioqueue')") == [(None,)]
