"""`app.jobs.result`."""

import asyncio
import pickle
from datetime import UTC, datetime
from decimal import Decimal

import attrs
import pydantic
import pytest
import trio

import trioqueue
from support.apps import PATIENCE, Work
from trioqueue import InvalidJob, JobFailed, JobNotFound


class Author(pydantic.BaseModel):
    name: str


@attrs.frozen
class Text:
    pages: dict[int, bytes]
    price: Decimal
    read_at: datetime
    author: Author | None


TEXT = Text({1: b"\0"}, Decimal("1.10"), datetime(2030, 1, 1, tzinfo=UTC), Author(name="a"))


async def test_a_result_is_read_as_the_handlers_annotation_from_any_kind_of_caller(make_app):
    app = make_app()

    @app.function
    async def read() -> "list[Text]":
        return [TEXT]

    @app.handler(Work)
    def work(job: trioqueue.Job[Work]) -> Text:
        return TEXT

    async with app.running():
        inserted, of_a_class = await read.insert(), await app.insert(Work())
        assert await app.jobs.result(inserted, timeout=PATIENCE) == [TEXT]
        assert await app.jobs.result(of_a_class.id, timeout=PATIENCE) == TEXT

    async def on_asyncio():
        async with app.connect():
            return await app.jobs.result(inserted)

    assert await trio.to_thread.run_sync(asyncio.run, on_asyncio()) == [TEXT]
    assert await trio.to_thread.run_sync(app.sync.jobs.result, inserted) == [TEXT]


async def test_a_type_beats_the_annotation_and_with_neither_it_is_plain_json(make_app):
    worker, producer = make_app(), make_app()

    @worker.function
    def price() -> Decimal:
        return Decimal("1.10")

    async with worker.running(), producer.connect():
        inserted = await price.insert()
        assert await worker.jobs.result(inserted, str, PATIENCE) == "1.10"
        assert await worker.jobs.result(inserted, object) == "1.10"
        assert await producer.jobs.result(inserted) == "1.10"
        assert await producer.jobs.result(inserted, Decimal | None) == Decimal("1.10")
        with pytest.raises(
            InvalidJob, match=r"job \d+ \(price\) completed, but its result.*object"
        ):
            await producer.jobs.result(inserted, Text)


async def test_the_result_that_a_handler_gave_to_complete_is_read_too(app):
    @app.function
    async def credit() -> None:
        async with app.transaction() as conn:
            await trioqueue.current_job().complete(conn, {"credit": 1})

    async with app.running():
        assert await app.jobs.result(await credit.insert(), timeout=PATIENCE) == {"credit": 1}


async def test_a_job_that_did_not_complete_raises_with_its_record(app):
    @app.function(max_attempts=1)
    def divide(n: int) -> float:
        return 1 / n

    async with app.running():
        with pytest.raises(
            JobFailed, match=r"\(divide\) was discarded: ZeroDivisionError"
        ) as failed:
            await app.jobs.result(await divide.insert(0), timeout=PATIENCE)
        assert failed.value.record.args == {"n": 0}
        assert pickle.loads(pickle.dumps(failed.value)).record == failed.value.record

        later = await divide.options(delay=600).insert(1)
        with pytest.raises(TimeoutError):
            await app.jobs.result(later, timeout=0.01)
        await app.jobs.cancel(later.id)
        with pytest.raises(JobFailed, match="was cancelled"):
            await app.jobs.result(later)
        with pytest.raises(JobNotFound):
            await app.jobs.result(later.id + 1)


async def test_a_result_that_could_not_be_stored_is_never_taken_for_none(app):
    @app.function
    def odd() -> float | None:
        return float("nan")

    async with app.running():
        with pytest.raises(InvalidJob, match="NaN"):
            await app.jobs.result(await odd.insert(), timeout=PATIENCE)
