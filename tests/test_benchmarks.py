"""The benchmarks still run. Nothing here is timed."""

import os
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
@pytest.mark.parametrize(
    ("workload", "figure"),
    [
        ("backlog", "jobs/s"),
        ("bulk-insert", "inserts/s"),
        ("single-insert", "inserts/s, 32 at a time"),
        ("pickup", "p99 ms"),
    ],
)
def test_workload_runs_verifies_its_jobs_and_cleans_up(pytestconfig, tmp_path, workload, figure):
    options = ["--jobs=5", "--runs=1", "--system=trioqueue"]
    output = subprocess.check_output(
        [sys.executable, "-m", "benchmarks", workload, *options],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)},
        text=True,
    )
    assert f"| {figure} " in output
    assert list(tmp_path.iterdir()) == []
