"""One round of the restarts benchmark, which fails if anything is lost. Nothing here is timed."""

from support.processes import python, running_in


def test_a_rolling_restart_under_load_loses_no_request_and_no_job(tmp_path):
    with python("-m", "benchmarks", "restarts", "--size=1", "--runs=1", cwd=tmp_path) as benchmark:
        assert benchmark.wait(90) == 0
        benchmark.expect("failed requests 0.00; lost jobs 0.00; jobs run twice 0.00")
        assert running_in(tmp_path) == []
