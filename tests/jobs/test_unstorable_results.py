"""Work that is done is never repeated because of what it returned."""

import copy
import json
import pickle
from datetime import datetime

import httpx
import pytest

import trioqueue
from support.apps import Work, at_once, finish, finish_all, kind
from support.processes import python
from trioqueue import testing
from trioqueue.dashboard import Dashboard


class Receipt:
    """What a client library might return."""


class Unreadable(dict):
    """Raises when it is looked at."""

    def items(self):
        raise RuntimeError("the connection is closed")

    __iter__ = items


def holding_itself():
    (value := []).append(value)
    return value


UNSTORABLE = [
    Receipt(),
    {"mean": float("nan")},
    datetime.fromisoformat("2026-01-01T12:00"),
    "a\0b",
    "\ud800",
    "x" * 20_000,
    10**5000,
    {Receipt(): 1},
    holding_itself(),
    iter([1]),
    Unreadable(a=Receipt()),
]


@pytest.mark.parametrize("way", ["trio", "asyncio", "thread", "complete", "subscriber"])
async def test_the_job_completes_once_and_says_why_it_has_no_result(make_app, caplog, way):
    app, calls = make_app(retry=at_once, max_payload_bytes=10_000), []
    topic = app.topic("news", Work)

    def work(job):
        calls.append(job.args.n)
        return UNSTORABLE[job.args.n]

    async def work_async(job):
        if way != "complete":
            return work(job.job if way == "subscriber" else job)
        async with app.transaction() as conn:
            return await job.complete(conn, work(job))

    topic.subscribe("reader", retry=at_once)(work_async)
    app.handler(Work, runner="asyncio" if way == "asyncio" else None)(
        work if way == "thread" else work_async
    )
    every = [Work(n) for n in range(len(UNSTORABLE))]
    async with app.running(signals=False):
        await (topic.publish_many if way == "subscriber" else app.insert_many)(every)
        jobs = await finish_all(app, await app.jobs.list())
    assert sorted(calls) == [each.n for each in every]
    for job in jobs:
        assert (job.state, job.attempt) == ("completed", 1)
        assert [error.error for error in job.errors] == [job.result_error]
        assert caplog.messages.count(job.result_error) == 1
        with pytest.raises(trioqueue.InvalidJob, match="did its work, but has no result"):
            _ = job.result


@pytest.fixture
async def without_result(app):
    @app.handler(Work)
    async def work(job):
        return Receipt() if job.attempt == 1 else "mended"

    @app.handler(kind("reader", max_attempts=1))
    async def read(job):
        return [each.result for each in await job.dependencies()]

    async with app.running(signals=False):
        yield await finish(app, Work())


async def test_a_dependant_gets_the_error_until_a_retry_gives_a_result(app, without_result):
    args, after = trioqueue.untyped("reader")(), [without_result.id]
    failed = await finish(app, args, after=after, max_attempts=1)
    assert without_result.result_error in failed.errors[0].error
    await app.jobs.retry(without_result.id)
    assert (await finish(app, args, after=after)).result == ["mended"]
    assert (await app.jobs.get(without_result.id)).result_error is None


async def test_its_record_can_be_compared_copied_and_pickled(app, without_result):
    for other in pickle.loads(pickle.dumps(without_result)), copy.deepcopy(without_result):
        assert other == await app.jobs.get(without_result.id)
        with pytest.raises(trioqueue.InvalidJob):
            _ = other.result


async def test_the_command_line_shows_it(without_result, database_url, schema, reaped, monkeypatch):
    monkeypatch.setenv("TRIOQUEUE_DATABASE_URL", database_url)
    monkeypatch.setenv("TRIOQUEUE_SCHEMA", schema)
    show = "show", str(without_result.id)
    commands = [
        reaped(python("-m", "trioqueue", "jobs", *words))
        for words in (show, (*show, "--json"), ("list", "--json"))
    ]
    assert [command.wait() for command in commands] == [0, 0, 0]
    text, shown, listed = ("\n".join(command.lines) for command in commands)
    assert without_result.result_error in text
    for job in json.loads(shown), *json.loads(listed):
        assert (job["result"], job["result_error"]) == (None, without_result.result_error)


async def test_the_dashboard_shows_it(app, without_result):
    transport = httpx.ASGITransport(Dashboard(app, authorize=lambda request: True))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        page = await client.get(f"/jobs/{without_result.id}")
    assert "did its work, but has no result" in page.raise_for_status().text


async def test_a_steps_unstorable_result_discards_the_job(make_app):
    app, calls = make_app(retry=at_once, max_payload_bytes=10_000), []

    def send(n):
        calls.append(n)
        return UNSTORABLE[n]

    @app.handler(Work)
    async def work(job):
        await job.step("send", send, job.args.n)

    async with app.running(signals=False):
        jobs = await finish_all(app, await app.insert_many(map(Work, range(len(UNSTORABLE)))))
    assert sorted(calls) == list(range(len(UNSTORABLE)))
    for job in jobs:
        assert job.state == "discarded"
        assert "in step 'send'" in job.errors[0].error


async def test_the_test_kit_agrees(app):
    @app.handler(Work)
    async def work(job):
        return await job.step("send", Receipt) if job.args.n else float("nan")

    returned = await testing.perform(app, Work(0))
    assert (returned.state, type(returned.error)) == ("completed", trioqueue.InvalidJob)
    assert (await testing.perform(app, Work(1))).state == "discarded"
