"""What a new user runs first: the smallest service, and the demo."""

import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support.processes import TESTS, Process, python, running_in, script
from support.run_page import blocks

[(_, _, SMALLEST_SERVICE)] = blocks(TESTS.parent / "README.md")


def test_the_smallest_service_works_its_job_and_leaves_nothing_running(tmp_path):
    with script(SMALLEST_SERVICE, tmp_path) as service:
        service.expect("sending to")
        assert running_in(tmp_path / ".trioqueue")
        assert service.stop() == 0
        assert (service.lines, service.log) == (["sending to a@example.com"], "")
        assert running_in(tmp_path) == []


def test_ctrl_c_ends_the_demo_and_leaves_nothing(tmp_path):
    with python("-m", "trioqueue", "demo", cwd=tmp_path, TMPDIR=tmp_path) as demo:
        demo.expect("1. A backlog")
        demo.signal(signal.SIGINT, group=True)
        assert (demo.wait(), demo.log) == (130, "")
        assert running_in(tmp_path) == []
    assert list(tmp_path.iterdir()) == []


def pip(*arguments):
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", *arguments, *offline], check=True)


def package_files(folder):
    return {
        path.relative_to(folder): path.read_bytes()
        for path in (folder / "trioqueue").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.mark.skipif(shutil.which("git") is None, reason="git is not on the PATH")
def test_the_demo_runs_from_a_wheel_and_a_git_url_installs_the_same_files(tmp_path):
    source, environment, work = tmp_path / "source", tmp_path / "environment", tmp_path / "work"
    shutil.copytree(TESTS.parent / "trioqueue", source / "trioqueue")
    for name in "pyproject.toml", "README.md", ".gitignore":
        shutil.copy(TESTS.parent / name, source)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in ["init", "-q"], ["add", "."], ["commit", "-qm", "All", "--no-gpg-sign"]:
        subprocess.run([*git, *command], check=True)

    # An environment that borrows the dependencies from this one, but cannot see the checkout.
    venv.create(environment, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip("wheel", source, "--wheel-dir", tmp_path)
    pip("--python", environment / "bin/python", "install", "-I", *tmp_path.glob("*.whl"))
    pip("install", f"git+{source.as_uri()}", "--no-compile", "--target", tmp_path / "from-git")
    assert package_files(packages) == package_files(tmp_path / "from-git") == package_files(source)

    work.mkdir()
    command = [environment / "bin/trioqueue", "demo"]
    with Process(command, cwd=work, TMPDIR=work, PYTHONPATH="") as demo:
        assert (demo.wait(90), demo.log) == (0, "")
        assert demo.lines[-1] == "Every job completed, and none was lost."
        assert running_in(work) == []
    assert list(work.iterdir()) == []
