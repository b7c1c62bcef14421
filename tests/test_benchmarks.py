"""The benchmarks still run. Nothing here is timed."""

import os
import subprocess
import sys

import pytest

from benchmarks.catalogue import WORKLOADS

# These differ from one that is run only in their numbers, or have a test of their own.
LEFT_OUT = {"million", "restarts"}


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
@pytest.mark.parametrize("name", sorted(WORKLOADS.keys() - LEFT_OUT))
def test_workload_runs_verifies_its_jobs_and_cleans_up(pytestconfig, tmp_path, name):
    size = 20 if WORKLOADS[name].unit in ("jobs", "finished jobs", "requests") else 1
    options = [f"--size={size}", "--runs=1", "--system=trioqueue"]
    output = subprocess.check_output(
        [sys.executable, "-m", "benchmarks", name, *options],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)},
        text=True,
    )
    assert "| median " in output
    assert list(tmp_path.iterdir()) == []
