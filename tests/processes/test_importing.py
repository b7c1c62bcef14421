"""How a child finds the app and its handlers, and what is said when it cannot."""

import gzip
import os
import textwrap
import threading

import attrs
import pytest

import trioqueue
from support import child_work, run_page
from support.apps import Work, finish
from support.processes import python
from trioqueue import ConfigurationError

SHOP = {
    "shop/__init__.py": "",
    "shop/news.py": """
        import os, attrs, trioqueue

        router = trioqueue.Router()

        @attrs.frozen
        class News:
            text: str

        news = router.topic("news", News)

        @news.subscribe("reader", runner="process")
        def _(message):
            print("read", message.data.text, message.attributes, os.getpid(), flush=True)
    """,
    "shop/factory.py": """
        import os, trioqueue
        from shop import news

        def create_app():
            app = trioqueue.App(process_pool=trioqueue.ProcessPool(1))
            app.include(news.router)

            @app.function(runner="process")
            def announce(text: str) -> int:
                news.news.sync.publish(news.News(text), attributes={"a": "b"})
                return os.getpid()

            return app, announce

        app, announce = create_app()
    """,
    "shop/__main__.py": """
        import logging, os, sys, trio, trioqueue
        from .factory import announce, app

        class Refused(Exception):
            pass

        @app.function(runner="process", retry_on=(OSError,))
        def refuse():
            logging.getLogger(__name__).warning("started with %s", sys.argv[1:])
            raise Refused("no")

        async def main():
            async with app.running(), app.events() as events:
                print("announced by", await app.jobs.result(await announce.insert("hello")))
                await refuse.insert()
                async for event in events:
                    if event.error:
                        print(event.type, type(event.error) is Refused)
                        break
            print("worker", os.getpid())

        if __name__ == "__main__":
            logging.basicConfig(format="%(name)s: %(message)s")
            trio.run(main)
    """,
}


@pytest.fixture
def start(database_url, schema, tmp_path, reaped):
    def start(files, *arguments):
        for name, source in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(source))
        settings = {"TRIOQUEUE_DATABASE_URL": database_url, "TRIOQUEUE_SCHEMA": schema}
        return reaped(python(*arguments, cwd=tmp_path, **settings))

    return start


def test_a_factorys_app_a_routers_subscriber_and_the_main_module_are_found(start):
    program = start(SHOP, "-m", "shop", "--flag")
    child = program.expect(r"announced by (\d+)")[1]
    program.expect(rf"read hello {{'a': 'b'}} {child}")
    assert program.wait() == 0
    assert program.lines[-2] == "discarded True"
    assert program.lines[-1] != f"worker {child}"
    assert program.log.count("__main__: started with ['--flag']") == 1


def test_the_manuals_example_runs_under_the_command_line(start, pytestconfig, tmp_path):
    [(_, _, source), *_] = run_page.blocks(pytestconfig.rootpath / "docs" / "runners.md")
    source += textwrap.dedent("""
        @app.task
        async def ask():
            print(await app.jobs.result(await compress.insert("page")))
            app.shutdown.begin()
    """)
    program = start({"service.py": source, "page": "text"}, "-m", "trioqueue", "run", "service:app")
    assert (program.wait(), program.lines) == (0, ["page.gz"])
    assert gzip.decompress((tmp_path / "page.gz").read_bytes()) == b"text"


SCRIPT = """
    import attrs, sys, trio, trioqueue

    @trioqueue.job("square")
    @attrs.frozen
    class Square:
        n: int

    def square(job):
        return [job.args.n ** 2, job.app.settings.max_attempts, sys.get_int_max_str_digits()]

    async def main():
        app = trioqueue.App(max_attempts=7)
        app.handler(Square, runner="process")(square)
        async with app.running():
            print((await app.jobs.wait((await app.insert(Square(3))).id)).result)
"""


def test_a_script_may_make_its_app_in_a_function_and_its_options_reach_the_child(start):
    source = SCRIPT + '    if __name__ == "__main__":\n        trio.run(main)'
    program = start({"script.py": source}, "-Xint_max_str_digits=999", "script.py")
    assert (program.wait(), program.lines) == (0, ["[9, 7, 999]"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["script.py"], 'under if __name__ == "__main__":'),
        (["-c", "import script"], 'under if __name__ == "__main__":'),
        (["-c", textwrap.dedent(SCRIPT + "    trio.run(main)")], "to a module"),
    ],
    ids=["script", "import", "no file"],
)
def test_a_program_that_a_child_cannot_import_does_not_start(start, arguments, message):
    program = start({"script.py": SCRIPT + "    trio.run(main)"}, *arguments)
    assert program.wait() == 1
    assert "ConfigurationError" in program.log.splitlines()[-1]
    assert message in program.log.splitlines()[-1]


def test_an_import_that_fails_in_the_child_fails_the_attempt_with_its_traceback(start, tmp_path):
    source = """
        import os, trioqueue

        app = trioqueue.App()
        if os.path.exists("broken"):
            raise ImportError("no module named ocr")

        @app.function(runner="process", max_attempts=1)
        def work():
            pass

        @app.task
        async def ask():
            open("broken", "w").close()
            [error] = (await app.jobs.wait((await work.insert()).id)).errors
            print(error.traceback)
            app.shutdown.begin()
    """
    program = start({"service.py": source}, "-m", "trioqueue", "run", "service:app")
    program.expect('raise ImportError\\("no module named ocr"\\)')
    program.expect("could not import the app: ImportError: no module named ocr")


async def test_a_local_app_takes_functions_and_subscribers_that_have_names(app):
    topic = app.topic("news", Work)
    topic.subscribe("reader", runner="process")(child_work.pid)
    add = app.function(runner="process")(child_work.add)
    async with app.running(signals=False):
        assert (await finish(app, add.args(1, b=2))).result == 3
        await topic.publish(Work())
        [delivery] = await app.jobs.list(queue="reader@news")
        assert (await app.jobs.wait(delivery.id)).result not in (None, os.getpid())


def local_handler(app):
    app.handler(Work, runner="process")(lambda job: None)


def local_class(app):
    @trioqueue.job("work")
    @attrs.frozen
    class Local:
        n: int

    app.handler(Local, runner="process")(child_work.pid)


@pytest.mark.parametrize("declare", [local_handler, local_class])
async def test_what_has_no_name_is_refused_at_the_start(app, declare):
    declare(app)
    with pytest.raises(ConfigurationError, match=r"handler of work .* top level of a module"):
        await app.serve(signals=False)


async def test_a_plugin_that_a_child_needs_is_never_left_out_in_silence(make_app):
    lock = threading.Lock()
    app = make_app(plugins=[trioqueue.plugin(around_handler=lambda job: lock)])
    app.handler(Work, runner="process")(child_work.pid)
    with pytest.raises(ConfigurationError, match="make the app a global of a module"):
        await app.serve(signals=False)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: trioqueue.App(runner="process"), "only a handler can ask for a process"),
        (lambda: trioqueue.App(process_pool=4), r"trioqueue\.ProcessPool\(size=4\)"),
        (lambda: trioqueue.App().handler(Work, runner="fork")(abs), "or 'process', not 'fork'"),
    ],
)
def test_a_wrong_declaration_names_the_right_one(declare, message):
    with pytest.raises(ConfigurationError, match=message):
        declare()
