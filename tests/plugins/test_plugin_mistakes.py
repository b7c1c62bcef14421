"""What is refused when the app is built, and by the type checker."""

import contextlib
import re
import subprocess
import sys
import textwrap

import pytest

import trioqueue
from support.apps import kind
from support.plugins import handle


def mine(**methods):
    return type("Mine", (trioqueue.Plugin,), methods)()


async def async_generator(self, job):
    yield


def generator(self, job):
    yield


async def coroutine(self, value):
    pass


@pytest.mark.parametrize(
    ("typo", "meant"),
    [
        ("work_bgein", "work_begin"),
        ("workBegin", "work_begin"),
        ("begin_work", "work_begin"),
        ("on_work_begin", "work_begin"),
        ("after_work", "work_end"),
        ("job_finalise", "job_finalize"),
        ("on_events", "on_event"),
        ("periodic_job_start", "periodic_jobs_start"),
        ("life_span", "lifespan"),
        ("wrok", "work"),
        ("flsh", "flush"),
    ],
)
def test_a_misspelt_method_is_named_with_what_was_meant(typo, meant):
    with pytest.raises(trioqueue.PluginError, match=rf"Mine\.{typo} .* did you mean {meant}\?"):
        trioqueue.App(plugins=[mine(**{typo: coroutine})])


@pytest.mark.parametrize(
    "name",
    [
        "worker",
        "works",
        "fork",
        "flash",
        "flush_all",
        "insert_one",
        "work_count",
        "on_error",
        "end",
    ],
)
def test_a_public_helper_is_not_taken_for_a_typo(name):
    helper = mine(**{name: lambda self: "helped"})
    trioqueue.App(plugins=[helper])
    assert getattr(helper, name)() == "helped"


def test_a_method_that_the_plugin_itself_calls_is_a_helper_whatever_its_name():
    def on_metric(self, metric):
        self.on_events()

    trioqueue.App(plugins=[mine(on_metric=on_metric, on_events=lambda self: None)])
    with pytest.raises(trioqueue.PluginError):
        trioqueue.App(plugins=[mine(on_events=lambda self: None)])


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (mine(work_end=lambda self, job: None), "Mine.work_end must take (job, error)"),
        (mine(work_end=lambda self, error, job: None), "but takes (error, job)"),
        (mine(work_begin=lambda job: None), "Mine.work_begin must take (job), after self"),
        (mine(flush=lambda: None), "Mine.flush must take (), after self if it is a method, but"),
        (mine(work=async_generator), "Mine.work is middleware: add @contextlib.asynccontextman"),
        (mine(work=coroutine), "Mine.work is middleware: make it an async def that yields"),
        (mine(work=contextlib.contextmanager(generator)), "Mine.work is middleware: make it"),
        (mine(work_begin=async_generator), "Mine.work_begin is a hook and must not yield"),
        (mine(on_event=coroutine), "Mine.on_event runs on the hot path and must be a plain def"),
        (mine(flush=True), "Mine.flush must be a function"),
        (mine(routes={"metrics": print}), "Mine.routes must map paths to ASGI apps"),
        (type(mine()), "Mine is a class; pass an instance: Mine()"),
        (coroutine, "coroutine is not a plugin"),
        (trioqueue.plugin(work_bgin=print), "plugin(work_bgin=...) is no extension point"),
    ],
)
@pytest.mark.parametrize("where", ["plugins", "hooks", "middleware", "kind"])
def test_a_mistake_is_refused_with_its_fix(plugin, message, where):
    def build():
        if where == "kind":
            handle(trioqueue.App(), kind(plugins=[plugin]))
        else:
            trioqueue.App(**{where: [plugin]})

    with pytest.raises(trioqueue.PluginError, match=re.escape(message)):
        build()


def test_a_lone_plugin_is_told_to_be_a_list():
    with pytest.raises(trioqueue.PluginError, match=r"write hooks=\[\.\.\.\]"):
        trioqueue.App(hooks=mine())


PROGRAM = """
    from collections.abc import AsyncIterator
    from contextlib import asynccontextmanager
    from typing import Any

    import attrs
    import trioqueue
    from trioqueue import Job

    @trioqueue.job("mail")
    @attrs.frozen
    class Mail:
        to: str

    @trioqueue.job("bill")
    @attrs.frozen
    class Bill:
        cents: int

    class Right(trioqueue.Plugin):
        def work_begin(self, job: Job[Any]) -> None: ...
        async def insert_begin(self, params: trioqueue.InsertParams) -> None: ...
        async def work_end(self, job: Job[Any], error: BaseException | None) -> Exception | None:
            return ValueError()
        @asynccontextmanager
        async def work(self, job: Job[Any]) -> AsyncIterator[None]:
            yield

    class Wrong(trioqueue.Plugin):
        def work_begin(self, job: int) -> None: ...  # rejected
        def work_end(self, job: Job[Any]) -> None: ...  # rejected
        async def on_event(self, event: trioqueue.Event) -> None: ...  # rejected
        async def work(self, job: Job[Any]) -> AsyncIterator[None]:  # rejected
            yield

    trioqueue.plugin(work_end=lambda job, error: trioqueue.SUCCESS)
    trioqueue.plugin(work_end=lambda job: None)  # rejected
    trioqueue.plugin(work_bgin=print)  # rejected

    app = trioqueue.App(plugins=[Right()])

    @app.handler(Mail)
    async def right(job: Job[Mail]) -> None: ...

    @app.handler(Mail)
    def right_and_blocking(job: Job[Mail]) -> str:
        return job.args.to

    @app.handler(Bill)  # rejected
    async def wrong(job: Job[Mail]) -> None: ...
"""


def test_mypy_rejects_wrong_hooks_and_a_handler_of_another_kind(tmp_path, pytestconfig):
    source = textwrap.dedent(PROGRAM)
    (program := tmp_path / "program.py").write_text(source)
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--follow-imports=silent", program],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    rejected = {int(line) for line in re.findall(r"program\.py:(\d+): error", checked.stdout)}
    marked = {n for n, line in enumerate(source.splitlines(), 1) if line.endswith("# rejected")}
    assert rejected == marked, checked.stdout + checked.stderr
