import os

import pytest

from trioqueue.bridge.processes.cores import quotas, usable_cores

V1 = {"cpu/cpu.cfs_quota_us": "250000\n", "cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "found"),
    [
        ("0::/", {"cpu.max": "50000 100000\n"}, [1]),
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        ("0::/a/b", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "200000 100000\n"}, [2]),
        ("4:memory:/x\n3:cpu,cpuacct:/docker/unmounted", V1, [3]),
        ("3:cpu:/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, []),
    ],
)
def test_a_quota_is_found_in_either_version_of_cgroups(tmp_path, membership, files, found):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(quotas(tmp_path)) == found


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_only_the_cores_that_it_may_run_on_count():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert usable_cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)
