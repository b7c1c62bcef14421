"""`@app.function`: the signature gives the args, and the function is the handler."""

import asyncio
import functools
import inspect
import pickle
import threading
from datetime import UTC, datetime
from decimal import Decimal
from unittest import mock
from uuid import UUID

import attrs
import pytest
import trio
import trio.lowlevel

import trioqueue
from support.apps import PATIENCE, Work, finish, finish_all
from trioqueue import ConfigurationError, InvalidJob, Job, UsageError, testing

router = trioqueue.Router()


@router.function
def read_text(document: int, language: str = "eng", *, page: "Page | None" = None) -> str:
    """Reads it."""
    return f"{document} in {language}"


@attrs.frozen
class Page:
    number: int


async def test_a_function_is_still_a_plain_call_and_inserts_a_job_of_its_name(app):
    app.include(router)
    assert read_text(7) == "7 in eng"
    assert (read_text.name, read_text.__doc__) == ("read_text", "Reads it.")
    async with app.running():
        inserted = await read_text.insert(7, language="deu", page=Page(2))
        job = await app.jobs.wait(inserted.id, PATIENCE)
    assert (job.kind, job.result) == ("read_text", "7 in deu")
    assert job.args == {"document": 7, "language": "deu", "page": {"number": 2}}


async def test_it_runs_where_a_handler_would(app):
    @app.function
    async def on_trio():
        await trio.lowlevel.checkpoint()
        return threading.current_thread().name

    @app.function(runner="asyncio")
    async def on_asyncio():
        await asyncio.sleep(0)
        return threading.current_thread().name

    @app.function()
    def in_a_thread():
        return threading.current_thread().name

    async with app.running():
        inserted = [await each.insert() for each in (on_trio, on_asyncio, in_a_thread)]
        names = [job.result for job in await finish_all(app, inserted)]
    assert names == [threading.current_thread().name, "trioqueue-asyncio", "trioqueue handler"]
    assert await on_trio() == names[0]


async def test_arguments_arrive_as_they_were_sent(app):
    received = []

    @app.function
    def every_sort(a: UUID, /, b: Decimal, c=1, *more: datetime, limit: int = None, **rest: Page):  # noqa: RUF013
        received.append((a, b, c, more, limit, rest))

    id, now = UUID(int=5), datetime.now(UTC)
    async with app.running():
        await finish(app, every_sort.args(id, Decimal("1.10")))
        await finish(
            app, every_sort.args(id, Decimal(2), [1], now, limit=3, self=Page(1), a=Page(2))
        )
    assert received == [
        (id, Decimal("1.10"), 1, (), None, {}),
        (id, Decimal(2), [1], (now,), 3, {"self": Page(1), "a": Page(2)}),
    ]


async def test_a_parameter_may_have_the_name_of_an_option_or_of_a_built_in(app):
    @app.function
    def odd(conn: str, delay: int, list: "list[int]", args: str):
        return [conn, delay, list, args]

    async with app.running():
        [job] = await finish_all(app, [await odd.insert(conn="c", delay=9, list=[1], args="a")])
    assert job.result == ["c", 9, [1], "a"]


async def test_it_takes_the_options_of_a_kind_and_of_an_insert(app):
    @app.function("ocr.read", queue="ocr", key="document", unique=trioqueue.Unique(["document"]))
    def read(document: int, language: str = "eng"): ...

    async with app.connect():
        first = await read.options(delay=60).options(tags=["a"]).insert(7)
        assert (await read.insert(document=7, language="deu")).duplicate
        job = await app.jobs.get(first.id)
        assert (job.kind, job.queue, job.key, job.tags) == ("ocr.read", "ocr", "7", ("a",))

        with pytest.raises(ZeroDivisionError):  # noqa: PT012
            async with app.transaction() as conn:
                await read.options(conn=conn).insert(8)
                raise ZeroDivisionError
        await app.insert_many([read.args(9), trioqueue.Insert(read.args(10), priority=1), Work()])
        assert [job.key for job in await app.jobs.list(kind=read.name)] == ["7", "9", "10"]


def test_it_takes_every_option_that_a_class_does():
    _, *of_a_class, _ = inspect.signature(trioqueue.job).parameters
    assert list(trioqueue.KindOptions.__annotations__) == of_a_class


def test_it_inserts_from_blocking_code_and_from_asyncio(app):
    @app.function
    def note(n: int): ...

    async def on_asyncio():
        async with app.connect():
            await note.insert(3)

    note.sync.insert(1)
    note.options(priority=5).sync.insert(2)
    asyncio.run(on_asyncio())
    note.sync.options(priority=6).insert(4)
    jobs = app.sync.jobs.list()
    assert [(job.args["n"], job.priority) for job in jobs] == [(1, 0), (2, 5), (3, 0), (4, 6)]


async def test_a_decorator_under_it_is_part_of_the_job():
    app = trioqueue.App()

    def doubled(function):
        @functools.wraps(function)
        async def wrapper(*args, **kwargs):
            return 2 * await function(*args, **kwargs)

        return wrapper

    def plain(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    @app.function
    @plain
    @doubled
    async def add(a: int, b: int):
        return a + b

    assert (await testing.perform(app, add.args(1, 2))).result == 6


def test_frameworks_can_tell_an_async_def_and_tests_can_patch_an_insert():
    @trioqueue.App().function
    async def fetch(url: str): ...

    assert (inspect.iscoroutinefunction(fetch), inspect.iscoroutinefunction(read_text)) == (
        True,
        False,
    )
    with mock.patch.object(fetch.sync, "insert") as insert:
        fetch.sync.insert("a")
    insert.assert_called_once_with("a")


def test_a_function_and_its_args_can_be_pickled():
    assert pickle.loads(pickle.dumps(read_text)) is read_text
    assert pickle.loads(pickle.dumps(read_text.args(7))) == read_text.args(7, "eng")
    assert repr(read_text.args(7)) == "read_text.args(document=7, language='eng', page=None)"


async def test_wrong_arguments_are_refused_at_the_insert(app):
    @app.function
    def resize(photo: int): ...

    async with app.connect():
        with pytest.raises(TypeError, match=r"arguments of resize: missing a required .*'photo'"):
            await resize.insert()
        with pytest.raises(TypeError, match="too many positional arguments"):
            await resize.insert(1, 2)
        with pytest.raises(InvalidJob, match=r"pass what its \.args\(\.\.\.\) gives"):
            await app.insert(resize(1))
        with pytest.raises(InvalidJob, match=r"resize\.photo"):
            await resize.insert("seven")
        for whole in (resize, resize.args):
            with pytest.raises(InvalidJob, match=r"as in resize\.args\(\.\.\.\)"):
                await app.insert(whole)
        assert await app.jobs.count() == 0
    with pytest.raises(ConfigurationError, match=r"as in resize\.args\(\.\.\.\)"):
        app.periodic("often", 60, resize)


def test_two_functions_of_one_name_are_told_how_to_differ():
    app = trioqueue.App()
    app.function("read_text")(lambda: None)
    with pytest.raises(ConfigurationError, match="already registered; give this function's kind"):
        app.include(router)


def test_an_annotation_may_name_a_class_that_is_defined_further_down():
    app = trioqueue.App()

    @app.function
    def number_of(page: Later) -> int:  # noqa: F821
        return page.number

    with mock.patch.dict(globals(), Later=Page):
        assert testing.sync.perform(app, number_of.args(Page(3))).result == 3


async def test_a_function_of_a_router_that_no_app_includes_says_so():
    @trioqueue.Router().function
    def lonely(): ...

    with pytest.raises(UsageError, match=r"function lonely belongs to no app yet; call app\.incl"):
        await lonely.insert()


def method(self, n: int): ...
def handler(job: trioqueue.Job[Work]): ...
def quoted(job: "Job[Work]"): ...
def private(_n: int): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (method, r"method takes self.*current_job\(\)"),
        (handler, "handler takes a Job"),
        (quoted, "quoted takes a Job"),
        (private, "begins with _ is not stored"),
        (generator, "must return its result"),
        (Page, "Page is a class"),
        (functools.partial(method, 1), "not a partial"),
        (lambda: None, "<lambda>"),
    ],
)
def test_what_cannot_be_a_job_is_refused_when_it_is_declared(function, message):
    with pytest.raises(ConfigurationError, match=message):
        trioqueue.App().function(function)
