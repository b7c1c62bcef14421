"""The benchmarks still run. Nothing here is timed."""

import itertools
import os
import subprocess
import sys

import pytest

from benchmarks import cpu, node, release
from benchmarks.catalogue import WORKLOADS
from benchmarks.child import BenchmarkError
from benchmarks.systems import released

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="figures are read from /proc")

# These differ from one that is run only in their numbers, or have a test of their own.
LEFT_OUT = {
    "cpu-bound",
    "cpu-bound-long",
    "late-killers",
    "django-tasks",
    "million",
    "rate-500x1",
    "rate-500x8",
    "rate-500x32",
    "restarts",
}
# These make a dozen databases or more, whatever their size, which takes too long.
LEFT_OUT |= {"snapshot", "takeover"}


def size_of(name):
    return 20 if WORKLOADS[name].unit in ("jobs", "finished jobs", "requests") else 1


# Those of one command share a server, which takes as long to make as most of them do to run.
BATCHES = [
    " ".join(batch)
    for size in (1, 20)
    for batch in itertools.batched(
        (name for name in WORKLOADS if name not in LEFT_OUT and size_of(name) == size),
        5,
        strict=False,
    )
]


@pytest.fixture
def benchmark(pytestconfig, tmp_path):
    def run(names, system):
        names = names.split()
        options = [f"--size={size_of(names[0])}", "--runs=1", f"--system={system}"]
        return subprocess.check_output(
            [sys.executable, "-m", "benchmarks", *names, *options],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)},
            text=True,
        )

    return run


@pytest.mark.timeout(300)
@pytest.mark.parametrize("names", BATCHES)
def test_workloads_run_verify_their_jobs_and_clean_up(benchmark, tmp_path, names):
    assert benchmark(names, "trioqueue").count("| median ") == len(names.split())
    assert list(tmp_path.iterdir()) == []


def test_the_release_is_measured(benchmark):
    output = benchmark("backlog", "released")
    assert f"released {release.COMMIT[:7]}" in output
    assert "run 1, released: jobs/s" in output


def test_other_code_cannot_pass_for_the_release():
    with pytest.raises(BenchmarkError, match="not of the released commit"):
        released.run(released.sleep, 0)


@pytest.mark.skipif(node.version() < node.OLDEST, reason="needs a recent Node")
@pytest.mark.parametrize("name", ["backlog", "rate-50x1"])
def test_graphile_worker_is_measured(benchmark, name):
    assert "run 1, graphile-worker: " in benchmark(name, "graphile-worker")


def test_graphile_worker_is_left_out_where_node_is_too_old(benchmark, tmp_path, monkeypatch):
    (tmp_path / "node").write_text("#!/bin/sh\necho v24.19.0\n")
    (tmp_path / "node").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert "or later on the PATH, so it is left out" in benchmark("backlog", "graphile-worker")


def test_the_backend_of_django_tasks_is_measured(benchmark):
    assert "run 1, trioqueue: jobs/s" in benchmark("django-tasks", "trioqueue")


def test_a_family_is_charged_for_a_child_that_has_exited():
    before = cpu.of_family(os.getpid()) - cpu.of_process(os.getpid())
    burn = "import time\nwhile time.process_time() < 0.2: pass"
    subprocess.run([sys.executable, "-c", burn], check=True)
    assert cpu.of_family(os.getpid()) - cpu.of_process(os.getpid()) - before > 0.17
