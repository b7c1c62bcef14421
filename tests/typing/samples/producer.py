"""A user's code. A type checker must report each line marked `rejected`, and no other."""

import dataclasses
from datetime import datetime, timedelta
from typing import Any, assert_type

import attrs
import msgspec
import pydantic

import trioqueue
from trioqueue import Insert, Inserted, Job, JobRecord, State, testing


@trioqueue.job("with_attrs")
@attrs.frozen
class WithAttrs:
    n: int


@trioqueue.job("with_dataclass")
@dataclasses.dataclass
class WithDataclass:
    n: int


@trioqueue.job("with_pydantic")
class WithPydantic(pydantic.BaseModel):
    n: int


@trioqueue.job("with_struct")
class WithStruct(msgspec.Struct):
    n: int


class Plain:
    pass


Untyped = trioqueue.untyped("untyped")
app = trioqueue.App()
topic = app.topic("numbers", WithAttrs)


async def every_sort_of_args_is_accepted() -> None:
    assert_type(await app.insert(WithAttrs(1)), Inserted)
    await app.insert(WithDataclass(1), delay=timedelta(seconds=1))
    await app.insert(WithPydantic(n=1), key=7)
    await app.insert(WithStruct(1), tags=["a"])
    await app.insert(Untyped(n=1))
    await app.insert_many([WithAttrs(1), WithPydantic(n=1), Insert(WithStruct(1), priority=1)])
    await app.insert_many(WithDataclass(n) for n in range(3))
    assert_type(app.sync.insert(WithAttrs(1)), Inserted)
    assert_type(app.sync.insert_many([Untyped(n=1), WithStruct(1)]), list[Inserted])
    await testing.perform(app, WithPydantic(n=1))
    testing.sync.perform(app, WithDataclass(1))
    assert_type(testing.make_job(WithAttrs(1)), Job[WithAttrs])


async def what_is_no_instance_of_a_kind_is_rejected() -> None:
    await app.insert("text")  # rejected
    await app.insert(None)  # rejected
    await app.insert(Plain())  # rejected
    await app.insert([WithAttrs(1)])  # rejected
    await app.insert(WithAttrs)  # rejected
    await app.insert(WithDataclass)  # rejected
    await app.insert(WithPydantic)  # rejected
    await app.insert(WithStruct)  # rejected
    await app.insert(Untyped)  # rejected
    await app.insert_many("text")  # rejected
    await app.insert_many(["text"])  # rejected
    await app.insert_many([WithAttrs])  # rejected
    await app.insert_many(WithAttrs(1))  # rejected
    app.sync.insert("text")  # rejected
    app.sync.insert(WithDataclass)  # rejected
    app.sync.insert_many(["text"])  # rejected
    app.sync.insert_many([WithPydantic])  # rejected
    Insert("text")  # rejected
    Insert(WithAttrs)  # rejected
    await testing.perform(app, "text")  # rejected
    await testing.perform(app, WithAttrs)  # rejected
    testing.sync.perform(app, "text")  # rejected
    testing.sync.perform(app, WithStruct)  # rejected
    testing.make_job(WithAttrs)  # rejected


def schedules_take_args_or_a_function_of_the_tick() -> None:
    def on_weekdays(tick: datetime) -> WithAttrs | None:
        return WithAttrs(1) if tick.weekday() < 5 else None

    async def looked_up(tick: datetime) -> WithStruct:
        return WithStruct(tick.day)

    app.periodic("a", "@daily", WithAttrs(1))
    app.periodic("b", 60, on_weekdays)
    app.periodic("c", 60, lambda tick: WithDataclass(tick.day))
    app.periodic("d", 60, looked_up)
    app.periodic("e", 60, "text")  # rejected
    app.periodic("f", 60, WithAttrs)  # rejected
    app.periodic("g", 60, WithPydantic)  # rejected
    app.periodic("h", 60, lambda tick: "text")  # rejected


async def states_and_options_are_spelt_right() -> None:
    assert_type(await app.jobs.list(state="discarded"), list[JobRecord])
    await app.jobs.count(state=[State.RETRYABLE, "discarded"])
    await app.jobs.list(state="failed")  # rejected
    await app.jobs.count(state=["retryable", "failed"])  # rejected
    await app.jobs.retry(1, state="failed")  # rejected
    await app.jobs.delete_many(state="failed")  # rejected
    app.sync.jobs.list(state="failed")  # rejected
    await app.insert(WithAttrs(1), dealy=1)  # rejected
    app.sync.insert(WithAttrs(1), delay="1s")  # rejected
    trioqueue.App(runner="thread")  # rejected


async def a_topic_takes_its_own_class() -> None:
    await topic.publish(WithAttrs(1))
    await topic.publish(WithStruct(1))  # rejected
    topic.sync.publish(WithStruct(1))  # rejected


@app.handler(Untyped)
async def untyped_args_are_a_dict(job: Job[dict[str, Any]]) -> None:
    await app.insert(job.args)


async def a_wrapper_can_name_every_type(
    batch: list[trioqueue.JobArgs],
    delay: trioqueue.Duration,
    key: trioqueue.Key,
    filters: trioqueue.JobFilters,
    retry: trioqueue.RetryPolicy,
) -> None:
    options: trioqueue.InsertOptions = {"delay": delay, "key": key}
    await app.insert_many(batch, **options)
    await app.jobs.count(**filters)
    assert_type(trioqueue.App(retry=retry).jobs, trioqueue.Jobs)
    assert_type(app.sync, trioqueue.SyncApp)
    assert_type(testing.make_job(WithAttrs(1)).sync, trioqueue.SyncJob)


@app.function(queue="ocr", retry_on=(OSError,), retry=trioqueue.backoff(2, longest=600))
def read_text(document: int, language: str = "eng") -> list[str]:
    return [language]


@trioqueue.Router().function
async def count_pages(document: int, *, quickly: bool = False) -> int:
    return 1


async def a_function_keeps_its_signature() -> None:
    assert_type(read_text(7), list[str])
    assert_type(await count_pages(7), int)
    await read_text.insert(7, language="deu")
    await read_text.options(delay=60, conn=None).insert(7)
    count_pages.sync.insert(7, quickly=True)
    await app.insert_many([read_text.args(7), Insert(count_pages.args(7), delay=1), WithAttrs(1)])
    app.periodic("i", 60, read_text.args(7))
    app.periodic("j", 60, lambda tick: read_text.args(tick.day))
    await testing.perform(app, read_text.args(7))
    assert (await testing.inserted(app, read_text))[0].document == 7
    assert_type(await testing.inserted(app, WithAttrs), list[WithAttrs])
    read_text("seven")  # rejected
    await read_text.insert("seven")  # rejected
    await read_text.insert()  # rejected
    await read_text.insert(7, langauge="deu")  # rejected
    await read_text.insert(7, delay=60)  # rejected
    await count_pages.insert(7, True)  # rejected
    await read_text.options(delay=60).insert("seven")  # rejected
    read_text.options(dealy=60)  # rejected
    read_text.sync.insert("seven")  # rejected
    read_text.args("seven")  # rejected
    count_pages.args(7, quickly="yes")  # rejected
    read_text.delay(7)  # rejected
    await app.insert(read_text)  # rejected
    await app.insert(read_text.args)  # rejected
    app.function(max_retries=3)  # rejected
    trioqueue.job("a", max_retries=3)  # rejected
    app.function(retry_on=OSError())  # rejected


async def a_result_has_its_functions_type() -> None:
    assert_type(await app.jobs.result(await read_text.insert(7)), list[str])
    assert_type(await app.jobs.result(await count_pages.insert(7), timeout=5), int)
    assert_type(await app.jobs.result(await app.insert(count_pages.args(7), delay=1)), int)
    assert_type(app.sync.jobs.result(read_text.sync.insert(7)), list[str])
    assert_type(app.sync.jobs.result(app.sync.insert(count_pages.args(7))), int)
    assert_type(await app.jobs.result(1, WithAttrs), WithAttrs)
    assert_type(app.sync.jobs.result(await read_text.insert(7), type=list[bytes]), list[bytes])
    assert_type(await app.jobs.result(1), Any)
    assert_type(await app.jobs.result(await app.insert(WithAttrs(1))), Any)
