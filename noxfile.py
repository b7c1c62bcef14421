"""`nox` runs every check. `nox -l` lists the sessions; arguments after `--` go to the tool."""

import os
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "docs", "tests"]
nox.options.reuse_venv = "yes"

PYPROJECT = nox.project.load_toml("pyproject.toml")
CHECK_GROUPS = [group for group in PYPROJECT["dependency-groups"] if group != "bench"]
WORKERS = min((os.cpu_count() or 1) + 1, 4)
PYTEST = ["pytest", f"--numprocesses={WORKERS}", "--dist=worksteal"]


def install(session: nox.Session, *groups: str) -> None:
    session.install("--editable", ".[all]", *nox.project.dependency_groups(PYPROJECT, *groups))


def run_in_dev(session: nox.Session, *command: str) -> None:
    programs = Path(session.cache_dir.parent, "dev", "Scripts" if os.name == "nt" else "bin")
    programs = programs.resolve()
    path = os.pathsep.join([str(programs), *os.get_exec_path()])
    session.run(str(programs / command[0]), *command[1:], env={"PATH": path})


@nox.session
def dev(session: nox.Session) -> None:
    """Make the environment that lint, types, docs and tests share."""
    install(session, *CHECK_GROUPS)


@nox.session(venv_backend="none", requires=["dev"])
def lint(session: nox.Session) -> None:
    """Check the style and the formatting of all code, and the direction of imports."""
    run_in_dev(session, "ruff", "check")
    run_in_dev(session, "ruff", "format", "--check")
    run_in_dev(session, "lint-imports", "--no-cache")


@nox.session(venv_backend="none", requires=["dev"])
def types(session: nox.Session) -> None:
    """Check the package's types."""
    run_in_dev(session, "mypy")


@nox.session(venv_backend="none", requires=["dev"])
def docs(session: nox.Session) -> None:
    """Build the manual."""
    run_in_dev(session, "sphinx-build", "--fail-on-warning", "--quiet", "docs", "build/docs")


@nox.session(venv_backend="none", requires=["dev"])
def tests(session: nox.Session) -> None:
    """Run the tests."""
    run_in_dev(session, *PYTEST, *session.posargs)


@nox.session(python=nox.project.python_versions(PYPROJECT))
def versions(session: nox.Session) -> None:
    """Run the tests on each supported Python."""
    install(session, *CHECK_GROUPS)
    session.run(*PYTEST, *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Run the benchmarks, or some, as in `nox -s bench -- pickup --runs 5`."""
    install(session, "bench")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session
def faults(session: nox.Session) -> None:
    """Run 500 faults over a million jobs, or as in `nox -s faults -- --seed 2`."""
    install(session, "test")
    session.run("python", "-m", "support.faults", *session.posargs, env={"PYTHONPATH": "tests"})
