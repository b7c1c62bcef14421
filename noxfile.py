"""`nox` runs every check. `nox -l` lists the sessions; arguments after `--` go to the tool."""

import os
from itertools import chain
from pathlib import Path

import nox
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

nox.options.sessions = ["lint", "types", "docs", "tests", "lowest"]
nox.options.reuse_venv = "yes"

PYPROJECT = nox.project.load_toml("pyproject.toml")
CHECK_GROUPS = [group for group in PYPROJECT["dependency-groups"] if group != "bench"]
WORKERS = min((os.cpu_count() or 1) + 1, 4)
PYTEST = ["pytest", f"--numprocesses={WORKERS}", "--dist=worksteal"]
# Between them, these use every command, every dependency and every extra. They also hold all that
# is tested of Django, whose lowest version is its long-term release.
SHORT_SUITE = [
    "tests/composition/test_schedules.py",
    "tests/faces/test_arg_classes.py",
    "tests/faces/test_django.py",
    "tests/faces/test_examples.py::test_django_under_gunicorn_inserts_from_forked_workers",
    "tests/faces/test_examples.py::test_djangos_tests_pass_and_its_test_database_is_dropped",
    "tests/http_server/test_http2.py",
    "tests/http_server/test_http_requests.py",
    "tests/http_server/test_http_websockets.py",
    "tests/in_django",
    "tests/jobs/test_life_cycle.py",
    "tests/kit",
    "tests/operating/test_commands.py",
    "tests/operating/test_dashboard.py",
    "tests/operating/test_dev.py",
    "tests/plugins/test_otel_plugin.py",
    "tests/plugins/test_prometheus_plugin.py",
    "tests/plugins/test_sentry_plugin.py",
    "tests/shutdown/test_run_command.py",
    "tests/transactions/test_django_atomic.py",
]


def install(session: nox.Session, *groups: str) -> None:
    session.install("--editable", ".[all]", *nox.project.dependency_groups(PYPROJECT, *groups))


def lowest_versions() -> list[str]:
    """Each dependency and extra, pinned to its lower bound, as in `rich==14`."""
    project, pins = PYPROJECT["project"], []
    for line in chain(project["dependencies"], *project["optional-dependencies"].values()):
        requirement = Requirement(line)
        if requirement.name == project["name"]:
            continue
        bounds = [bound.version for bound in requirement.specifier if bound.operator == ">="]
        if len(bounds) != 1:
            raise ValueError(f"{line!r} in pyproject.toml needs one lower bound, written with >=")
        requirement.specifier = SpecifierSet(f"=={bounds[0]}")
        pins.append(str(requirement))
    return pins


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


@nox.session
def lowest(session: nox.Session) -> None:
    """Run a short suite on the lowest versions that pyproject.toml allows."""
    pins = lowest_versions()
    session.install(
        "--editable", ".[all]", *pins, *nox.project.dependency_groups(PYPROJECT, "test")
    )
    session.run("python", "-m", "support.check_installed", *pins, env={"PYTHONPATH": "tests"})
    session.run(*PYTEST, *(session.posargs or SHORT_SUITE))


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
